package otelrpc

import (
	"context"
	"maps"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const behind = "behind"

var memberStates = []string{mcast.Shared.String(), mcast.Unicast.String(), mcast.Down.String(), behind}

// A memberKey names a member. Groups of one name, or of none, are reported together.
type memberKey struct{ group, target string }

func (k memberKey) attributes(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(more, attribute.String("verbatim.group", k.group), attribute.String("verbatim.member", k.target))...)
}

// groups holds the groups of a meter's clients, until they end.
type groups struct {
	mu sync.Mutex
	// open has, for each group, the evictions of each target that have been added to evictions.
	open      map[*rpc.Group]map[string]uint64
	evictions map[memberKey]int64
}

func (gs *groups) add(g *rpc.Group) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.open[g] = make(map[string]uint64)
	go func() {
		for status := range g.Watch(context.Background()) {
			gs.mu.Lock()
			gs.count(g, status)
			gs.mu.Unlock()
		}
		gs.mu.Lock()
		defer gs.mu.Unlock()
		delete(gs.open, g)
	}()
}

// count brings the evictions up to date, under mu.
func (gs *groups) count(g *rpc.Group, status mcast.Status) {
	counted := gs.open[g]
	for _, m := range status.Members {
		if before := counted[m.Target]; m.Evictions > before {
			counted[m.Target] = m.Evictions
			gs.evictions[memberKey{status.Name, m.Target}] += int64(m.Evictions - before)
		}
	}
}

// standing sums a member up over the groups that it is in.
type standing struct {
	states       map[string]int64
	calls, bytes int64
}

func (gs *groups) survey() (map[memberKey]*standing, map[memberKey]int64) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	members := make(map[memberKey]*standing)
	for g := range gs.open {
		status := g.Status()
		gs.count(g, status)
		for _, m := range status.Members {
			key, state := memberKey{status.Name, m.Target}, m.State.String()
			if m.Behind {
				state = behind
			}
			if members[key] == nil {
				members[key] = &standing{states: make(map[string]int64)}
			}
			s := members[key]
			s.states[state]++
			s.calls, s.bytes = max(s.calls, int64(status.Position)-int64(m.Position)), max(s.bytes, m.LagBytes)
		}
	}
	return members, maps.Clone(gs.evictions)
}

func (gs *groups) register(meter metric.Meter) {
	gs.open, gs.evictions = make(map[*rpc.Group]map[string]uint64), make(map[memberKey]int64)
	unit, about := metric.WithUnit, metric.WithDescription
	state := usable(meter.Int64ObservableUpDownCounter("verbatim.group.member.state", unit("{group}"), about("Open groups in which a member has a state.")))
	lag := usable(meter.Int64ObservableGauge("verbatim.group.member.lag", unit("{call}"), about("Calls that a member is not known to have run.")))
	held := usable(meter.Int64ObservableGauge("verbatim.group.member.held", unit("By"), about("Memory that is held for a member that lags.")))
	evictions := usable(meter.Int64ObservableCounter("verbatim.group.member.evictions", unit("{eviction}"), about("Times that a member fell too far behind.")))
	usable(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		members, evicted := gs.survey()
		for key, s := range members {
			for _, name := range memberStates {
				o.ObserveInt64(state, s.states[name], key.attributes(attribute.String("verbatim.state", name)))
			}
			o.ObserveInt64(lag, s.calls, key.attributes())
			o.ObserveInt64(held, s.bytes, key.attributes())
			o.ObserveInt64(evictions, evicted[key], key.attributes())
			delete(evicted, key)
		}
		for key, n := range evicted {
			o.ObserveInt64(evictions, n, key.attributes())
		}
		return nil
	}, state, lag, held, evictions))
}
