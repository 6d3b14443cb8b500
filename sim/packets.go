package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A fabric has collapsed once each packet has been resent collapseRatio times, and collapseFloor more.
const collapseRatio, collapseFloor = 2, 100_000

// packets is the model that runs the engines.
type packets struct {
	w     *world
	began cc.Time
	// machines are made when they are first used.
	machines []*machine
	shards   []*shard
	group    fabric.Address

	// transfers are those whose connections are open, and lasting the connections that never close.
	transfers []*transfer
	lasting   []simhost.Flow
	closed    cc.Stats
	// offered counts the packets of all messages.
	offered uint64
	// stats are those of all senders, as of so many hops.
	stats     cc.Stats
	statsHops uint64
}

// A shard is what the machines of one partition share.
type shard struct {
	*fabric.Partition
	// Payloads land in sink, and packets are whole in sending and receiving.
	sink, sending, receiving []byte
	// These have had news in the current step.
	landed, drained []*transfer
}

func newPackets(w *world) *packets {
	p := &packets{w: w, began: w.net.Now(), machines: make([]*machine, len(w.net.Hosts()))}
	for _, part := range w.net.Partitions() {
		p.shards = append(p.shards, &shard{Partition: part, sink: make([]byte, simhost.ChunkSize), receiving: make([]byte, w.cfg.frame())})
	}
	if c := w.cfg; c.FailAt > 0 {
		w.net.At(p.began.Add(c.FailAt), func() {
			trunks := slices.DeleteFunc(w.net.Ports(), func(p *fabric.Port) bool { return !p.Trunk() })
			w.net.Fail(slices.MaxFunc(trunks, func(a, b *fabric.Port) int { return cmp.Compare(a.Sent(), b.Sent()) }), c.Reroute)
		})
	}
	return p
}

// connect completes spec, and has the connection start at a time. It returns nil if it has failed the run.
func (p *packets) connect(from, to *machine, k *class, path fabric.Path, spec simhost.Connection, at time.Duration) simhost.Conn {
	c := p.w.cfg
	spec.From, spec.To, spec.Sink, spec.Failed = from.engine, to.engine, to.shard.sink, p.w.fail
	spec.Path = cc.Path{MTU: cc.Bytes(c.MTU), RTT: roundTrip(path, c.MTU), MaxWindow: c.Window}
	conn, err := simhost.Connect(k.plan, spec)
	if !p.w.check(err) {
		return nil
	}
	to.shard.At(p.began.Add(at), fabric.Func(conn.StartReceiver))
	from.shard.At(p.began.Add(at), fabric.Func(conn.StartSender))
	return conn
}

func (p *packets) advance(until time.Duration) {
	p.w.net.RunUntil(p.began.Add(until))
	for _, s := range p.shards {
		for _, t := range s.landed {
			p.w.landed(t.flow, t.landedAt)
		}
		for _, t := range s.drained {
			p.close(t)
		}
		s.landed, s.drained = s.landed[:0], s.drained[:0]
	}
}

func (p *packets) settle() {
	for _, t := range p.transfers {
		t.delivered = min(t.conn.Arrived(), t.size)
	}
}

// senders sums the statistics of all so far.
func (p *packets) senders() cc.Stats {
	p.stats, p.statsHops = p.closed, p.w.net.Counters().Hops
	for _, t := range p.transfers {
		addStats(&p.stats, t.conn.Stats())
	}
	for _, f := range p.lasting {
		addStats(&p.stats, f.Stats())
	}
	return p.stats
}

func addStats(sum *cc.Stats, s cc.Stats) {
	sum.Packets += s.Packets
	sum.Retransmissions += s.Retransmissions
	sum.Timeouts += s.Timeouts
}

// headway counts the packets that have been sent at least once.
func (p *packets) headway() (mark uint64, hope bool) {
	if p.w.net.Counters().Hops > p.statsHops {
		p.senders()
	}
	first := p.stats.Packets - p.stats.Retransmissions
	return first, p.stats.Retransmissions <= collapseRatio*max(p.offered, first)+collapseFloor
}

func (p *packets) report(r *Result) {
	c, counters, stats := p.w.cfg, p.w.net.Counters(), p.senders()
	r.Controller, r.Fabric, r.Transport = c.Controller, c.Fabric, c.Transport
	r.Pauses, r.Drops, r.ControlDrops, r.Trims, r.Marks = counters.Pauses, counters.Drops, counters.ControlDrops, counters.Trims, counters.Marks
	r.Packets, r.Resent, r.Timeouts, r.Hops = r.Packets+stats.Packets, r.Resent+stats.Retransmissions, stats.Timeouts, counters.Hops
	r.Needless = r.Resent - min(r.Resent, r.Drops+r.Trims)
	for i, k := range p.w.classes {
		if i == 0 {
			r.Recovery = k.recovery
		} else if !slices.ContainsFunc(p.w.classes[:i], func(other *class) bool { return other.recovery == k.recovery }) {
			r.Recovery += "+" + k.recovery
		}
	}
	if len(p.w.classes) == 1 {
		r.Params = p.w.classes[0].plan.Params()
	}
	for _, m := range p.machines {
		if m != nil {
			m.stopped = true
		}
	}
	r.Deadlocked = p.w.net.Drain() > 0
}
