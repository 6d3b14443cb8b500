package fabric

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A network is cut into partitions, each with a clock and a random stream of its own. Nothing
// crosses from one to another in less than the lookahead, the least delay of the links between
// them. So they all run through a window of that length without hearing from each other, and
// exchange what they have sent at its end. The cut depends on the topology alone, and threads
// only decide who runs which partition.

const (
	maxPartitions = 128
	// A network is not worth cutting with fewer hosts, or a shorter lookahead.
	fewestHosts       = 32
	shortestLookahead = 100 * time.Nanosecond
)

// A runner keeps a network's partitions in step.
type runner struct {
	now        cc.Time
	partitions []*Partition
	// lookahead is 0 if there is one partition.
	lookahead time.Duration
	threadPool
	// alarms are in order of time.
	alarms []timedEvent
}

// divide makes a partition of each region that the topology has named, if that is of use.
func (n *Network) divide() {
	count := 1
	for _, s := range n.switches {
		count = max(count, min(s.region+1, maxPartitions))
	}
	n.lookahead = n.longest
	for _, s := range n.switches {
		for _, p := range s.ports {
			if other := p.peer.node; other != nil && other.region%count != s.region%count {
				n.lookahead = min(n.lookahead, p.link.Delay)
			}
		}
	}
	if count == 1 || n.cfg.Serial || n.cfg.Mode.serial || len(n.hosts) < fewestHosts || n.lookahead < shortestLookahead {
		count, n.lookahead = 1, 0
	}
	n.now = Start
	for i := range count {
		p := &Partition{net: n, index: i, random: rand.New(rand.NewPCG(n.cfg.Seed, mix(^uint64(i)))), mailAt: cc.Never}
		p.now, p.mail = Start, [2][][]timedEvent{make([][]timedEvent, count), make([][]timedEvent, count)}
		p.outbox = p.mail[0]
		n.partitions = append(n.partitions, p)
	}
	for range min(max(n.cfg.Threads, 1), count) {
		n.threads = append(n.threads, new(thread))
	}
	if count == 1 {
		n.partitions[0].calendar, n.partitions[0].until = &n.threads[0].calendar, cc.Never
	}
	for _, s := range n.switches {
		s.part = n.partitions[s.region%count]
		for _, p := range s.ports {
			p.part, p.peer.far, s.part.ports = s.part, s.part, append(s.part.ports, p)
			if p.peer.host != nil {
				p.far, p.peer.part, s.part.ports = s.part, s.part, append(s.part.ports, p.peer)
			}
		}
	}
}

// Now is the virtual time. An event reads that of its partition.
func (r *runner) Now() cc.Time { return r.now }

// Partitions returns them all.
func (r *runner) Partitions() []*Partition { return r.partitions }

// Lookahead is the longest that partitions run apart, or 0 if there is only one.
func (r *runner) Lookahead() time.Duration { return r.lookahead }

// At has f called at the given time, while no partition runs. It may touch anything.
func (r *runner) At(at cc.Time, f func()) {
	r.alarms = append(r.alarms, timedEvent{max(at, r.now), Func(f)})
	slices.SortStableFunc(r.alarms, func(a, b timedEvent) int { return cmp.Compare(a.at, b.at) })
}

// RunUntil fires the events up to and at end, and leaves the clocks there.
func (n *Network) RunUntil(end cc.Time) {
	for len(n.alarms) > 0 && n.alarms[0].at <= end {
		alarm := n.alarms[0]
		n.alarms = n.alarms[1:]
		n.advance(alarm.at)
		alarm.event.Fire()
	}
	n.advance(end)
}

func (n *Network) advance(end cc.Time) {
	if n.lookahead == 0 {
		n.partitions[0].runUntil(end)
	}
	for n.lookahead > 0 && n.next() <= end {
		start := n.next()
		n.runWindow(start, min(end, start.Add(n.lookahead-1)))
	}
	n.now = max(n.now, end)
	for _, p := range n.partitions {
		p.now = n.now
	}
}

// next is the time of the first event anywhere.
func (r *runner) next() cc.Time {
	at := cc.Never
	for _, p := range r.partitions {
		at = min(at, p.mailAt)
		if len(p.far) > 0 {
			at = min(at, p.far[0].at)
		}
		if p.calendar != nil {
			at = min(at, p.nextNear())
		}
	}
	return at
}
