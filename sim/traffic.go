package sim

import (
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// endless is the size of a long flow.
const endless = math.MaxInt64

// A flow is one message, or a stream without end, on a connection of its own. Connecting takes no time.
type flow struct {
	from, to fabric.Address
	size     int64
	start    time.Duration
	// group is the series of rates that a long flow counts in.
	group  int
	victim bool
	// class is dealt when it opens, unless it has been chosen.
	class    int
	hasClass bool
	// onLanded and onAcknowledged may be nil. They may open flows, if the network is serial.
	onLanded, onAcknowledged func(now time.Duration)

	// The rest is set when it opens. index is its place in world.flows.
	id, index  int
	sourcePort uint16
	ideal      time.Duration
	delivered  int64
}

// long turns pairs of hosts into the flows that the configuration asks of each.
func (w *world) long(pairs []flow) iter.Seq[flow] {
	c, count := w.cfg, 0
	for i := range pairs {
		count += c.flowsOf(i)
	}
	if count > maxFlows {
		w.fail(fmt.Errorf("that makes %d flows, and a run can have %d; lower --flows or --hosts", count, maxFlows))
		return noFlows
	}
	return func(yield func(flow) bool) {
		group := 0
		for i, f := range pairs {
			f.size, f.start = endless, time.Duration(i)*c.Stagger
			if c.Size > 0 {
				f.size = int64(c.Size)
			}
			for range c.flowsOf(i) {
				f.group = group
				if w.bySender {
					f.group = i
				}
				group++
				if !yield(f) {
					return
				}
			}
		}
	}
}

// incast has the first hosts send to the last.
func (w *world) incast() (pairs []flow) {
	w.watch(w.last())
	for from := range fabric.Address(w.cfg.Senders) {
		pairs = append(pairs, flow{from: from, to: w.last()})
	}
	return pairs
}

// across has each of the first hosts send to its own among the last.
func (w *world) across(senders int) (pairs []flow) {
	for from := range fabric.Address(senders) {
		pairs = append(pairs, flow{from: from, to: w.last() - from})
	}
	return pairs
}

func (w *world) pairs() iter.Seq[flow] { return w.long(w.across(w.cfg.Senders)) }

// circle has each host send to the next.
func circle(hosts []int) (pairs []flow) {
	for i, from := range hosts {
		pairs = append(pairs, flow{from: fabric.Address(from), to: fabric.Address(hosts[(i+1)%len(hosts)])})
	}
	return pairs
}

func (w *world) allToAll() iter.Seq[flow] {
	hosts := w.last() + 1
	var pairs []flow
	for distance := fabric.Address(1); distance < hosts; distance++ {
		for from := range hosts {
			pairs = append(pairs, flow{from: from, to: (from + distance) % hosts})
		}
	}
	return w.long(pairs)
}

// priorities gives each its own sender and receiver, and watches the way between.
func (w *world) priorities() iter.Seq[flow] {
	c, pairs := w.cfg, w.across(w.cfg.Priorities)
	for _, f := range pairs[:c.Stopped] {
		w.net.Hosts()[f.to].Downlink().Slow(c.Drain)
	}
	w.bySender, w.bottleneck = true, w.net.AppendPath(nil, 0, w.last(), 0)[1]
	return w.long(pairs)
}

// tenants has the first hosts send to the last ones in turn.
func (w *world) tenants() iter.Seq[flow] {
	pairs := w.across(len(w.cfg.Weights))
	for i := range pairs {
		pairs[i].to = w.last() - fabric.Address(i%w.cfg.Receivers)
	}
	w.bySender = true
	w.watch(w.last())
	return w.long(pairs)
}

const (
	// Unless its duration is given, a workload lasts until it has offered one of these.
	defaultMessages = 50_000
	defaultPackets  = 1_000_000
)

// uniform offers messages between any two of the first hosts.
func (w *world) uniform(hosts int) iter.Seq[flow] {
	return w.offer(hosts, func() (from, to int) {
		from = w.random.IntN(hosts)
		return from, (from + 1 + w.random.IntN(hosts-1)) % hosts
	})
}

// offer starts messages at random times, so that they and their headers take the
// configured share of so many hosts' links.
func (w *world) offer(links int, pair func() (from, to int)) iter.Seq[flow] {
	c := w.cfg
	packets := c.Workload.meanPackets(c.MTU)
	bytes := c.Workload.Mean() + packets*(simhost.HeaderSize+fabric.Overhead)
	gap := bytes / (c.Load * float64(links) * float64(c.Rate)) * float64(time.Second)
	if c.Duration == 0 && !c.openEnded() {
		c.Duration = time.Duration(min(gap*min(defaultMessages, defaultPackets/packets), float64(maxDuration)))
		c.Duration = max(c.Duration.Round(10*time.Microsecond), 10*time.Microsecond)
	}
	if count := float64(c.Duration) / gap; count > maxMessages && !c.openEnded() {
		w.fail(fmt.Errorf("that makes %.0f million messages, and a run can keep %d million; shorten --duration, or lower --hosts", count/1e6, maxMessages/1_000_000))
		return noFlows
	}
	return func(yield func(flow) bool) {
		// Nanoseconds, since gaps may be fractions of one.
		for elapsed := gap * w.random.ExpFloat64(); c.openEnded() || elapsed < float64(c.Duration); elapsed += gap * w.random.ExpFloat64() {
			from, to := pair()
			f := flow{from: fabric.Address(from), to: fabric.Address(to), size: c.Workload.draw(w.random), start: time.Duration(elapsed)}
			if !yield(f) {
				return
			}
		}
	}
}

func noFlows(func(flow) bool) {}
