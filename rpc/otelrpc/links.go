package otelrpc

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// counts are the statistics of a connection that only grow.
type counts [len(counters)]uint64

const (
	packets = iota
	retransmissions
	timeouts
	marks
	trims
)

var counters = [...]struct{ name, unit, description string }{
	packets:         {"verbatim.packets", "{packet}", "Data packets sent, retransmissions included."},
	retransmissions: {"verbatim.retransmissions", "{packet}", "Packets sent again."},
	timeouts:        {"verbatim.timeouts", "{timeout}", "Retransmission timeouts."},
	marks:           {"verbatim.marks", "{packet}", "Congestion notifications and echoed ECN marks."},
	trims:           {"verbatim.trims", "{packet}", "Packets that a switch trimmed."},
}

func countsOf(s transports.Stats) counts {
	return counts{packets: s.Packets, retransmissions: s.Retransmissions, timeouts: s.Timeouts, marks: s.Marks, trims: s.Trims}
}

// since is never negative, though a connection that has ended may count zeros.
func (c counts) since(earlier counts) counts {
	for i := range c {
		c[i] -= min(c[i], earlier[i])
	}
	return c
}

func (c *counts) add(more counts) {
	for i := range c {
		c[i] += more[i]
	}
}

func (c counts) attribute(i int) attribute.KeyValue {
	return attribute.Int64(counters[i].name, int64(c[i]))
}

// links holds the connections that have carried a meter's calls, until they end.
type links struct {
	fallbacks   metric.Int64Counter
	open        sync.Map // of rpc.Path to *link
	groups      groups
	methods     sync.Map // of methodKey to *method
	methodCount atomic.Int64

	mu sync.Mutex
	// totals outlasts the connections. Its keys are their ways.
	totals map[attribute.Set]counts
}

// A link is a connection, and what is worked out once for it.
type link struct {
	rpc.Path
	owner       *links
	kind        trace.SpanKind
	info        transports.Info
	description []attribute.KeyValue
	// local names the server, at its own end.
	local []attribute.KeyValue
	// way has the side, the transport and the device. path adds the peer.
	way, path attribute.Set
	// counted is what has been added to the totals. The owner's mu guards it.
	counted counts
}

// byMeter makes clients and servers share their links, since a meter must be told
// each total once.
var byMeter = struct {
	sync.Mutex
	links map[metric.Meter]*links
}{links: make(map[metric.Meter]*links)}

func linksOf(meter metric.Meter) *links {
	byMeter.Lock()
	defer byMeter.Unlock()
	isKey := reflect.ValueOf(meter).Comparable()
	if isKey && byMeter.links[meter] != nil {
		return byMeter.links[meter]
	}
	ls := &links{totals: make(map[attribute.Set]counts)}
	ls.register(meter)
	ls.groups.register(meter)
	ls.registerLoad(meter)
	if isKey {
		byMeter.links[meter] = ls
	}
	return ls
}

func (ls *links) find(conn rpc.Path, kind trace.SpanKind) *link {
	if l, ok := ls.open.Load(conn); ok {
		return l.(*link)
	}
	info := conn.Info()
	way, peer := append(wayAttributes(info.Transport, info.Device), keySide.String(kind.String())), peerAttributes(info)
	if kind == trace.SpanKindServer && peer != nil {
		peer = peer[:1] // a client's port is new each time
	}
	l, known := ls.open.LoadOrStore(conn, &link{
		Path: conn, owner: ls, kind: kind, info: info, description: describe(info), local: localAttributes(info),
		way: attribute.NewSet(way...), path: attribute.NewSet(slices.Concat(way, peer)...),
	})
	if !known {
		conn.AfterEnd(func() {
			l.(*link).sample()
			ls.open.Delete(conn)
		})
		for _, skip := range info.Skipped {
			ls.fallbacks.Add(context.Background(), 1, metric.WithAttributes(wayAttributes(skip.Transport, skip.Device)...))
		}
	}
	return l.(*link)
}

// sample returns the connection's statistics, and brings the totals up to date.
func (l *link) sample() transports.Stats {
	stats, ls := l.Stats(), l.owner
	ls.mu.Lock()
	defer ls.mu.Unlock()
	grown, total := countsOf(stats).since(l.counted), ls.totals[l.way]
	l.counted.add(grown)
	total.add(grown)
	ls.totals[l.way] = total
	return stats
}

// A survey sums up the open connections.
type survey struct {
	// These are keyed by way.
	connections map[attribute.Set]int64
	totals      map[attribute.Set]counts
	// paths has the worst RTT and window of each.
	paths map[attribute.Set]transports.Stats
	// devices has any connection's view of its device.
	devices map[string]transports.Stats
}

func (ls *links) survey() survey {
	s := survey{
		connections: make(map[attribute.Set]int64),
		paths:       make(map[attribute.Set]transports.Stats), devices: make(map[string]transports.Stats),
	}
	for _, value := range ls.open.Range {
		l := value.(*link)
		s.connections[l.way]++
		stats := l.sample()
		if stats.Registered > 0 {
			s.devices[l.info.Device] = stats
		}
		if stats.RTT == 0 {
			continue // hardware and shared memory do not show it
		}
		if other, ok := s.paths[l.path]; ok {
			stats.RTT, stats.Window = max(stats.RTT, other.RTT), min(stats.Window, other.Window)
		}
		s.paths[l.path] = stats
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	s.totals = maps.Clone(ls.totals)
	return s
}
