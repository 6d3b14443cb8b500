package sim

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	// A run looks at the queues samples times, and at the flows' rates in ratePoints of them.
	samples    = 2000
	ratePoints = 50
	// patience is how long messages are waited for while no sender gets further.
	patience = 4 * simhost.MaxTimeout
	// Nor are they once each packet has been resent collapseRatio times, and collapseFloor more.
	collapseRatio, collapseFloor = 2, 100_000
)

// Each use of the seed has its own stream, so that runs which differ in a scheme
// still have the same traffic. The fabric's is 0.
const (
	trafficStream = 1 + iota
	firstHostStream
)

// A world is a run in progress.
type world struct {
	cfg    *Config
	net    *fabric.Network
	plan   *simhost.Plan
	random *rand.Rand
	began  cc.Time
	// err is the first thing that went wrong, and ends the run.
	err error

	// machines are made when they are first used.
	machines []*machine
	group    fabric.Address
	// Every payload is read from source and lands in sink.
	source, sink []byte

	// flows are open; long ones stay so, in the order that they were started.
	flows  []*transfer
	victim *transfer
	// delivered is the payload of all flows, and closed what those that ended sent.
	delivered int64
	closed    cc.Stats
	messages  []Message
	// offered counts the packets of all messages.
	offered uint64

	// bottleneck is the port that the scenario congests, if it knows one.
	bottleneck *fabric.Port
}

// Run simulates cfg. It calls progress, which may be nil, with the share that is done.
func Run(ctx context.Context, cfg Config, progress func(float64)) (*Result, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if progress == nil {
		progress = func(float64) {}
	}
	scenario, _ := LookupScenario(cfg.Scenario) // Check has found it
	w := &world{
		cfg: &cfg, net: newNetwork(&cfg, scenario),
		random: rand.New(rand.NewPCG(cfg.Seed, trafficStream)), source: make([]byte, largestChunk), sink: make([]byte, largestChunk),
	}
	w.began, w.machines = w.net.Now(), make([]*machine, len(w.net.Hosts()))
	w.plan, w.err = cfg.plan(roundTrip(w.net, 0, w.last(), cfg.MTU))
	if w.err != nil {
		return nil, w.err
	}
	scenario.start(w)
	if cfg.FailAt > 0 {
		w.net.At(w.began.Add(cfg.FailAt), fabric.Func(w.failBusiestTrunk))
	}

	m := newMeter(w)
	for i := 1; i <= samples && w.going(ctx); i++ {
		w.net.RunUntil(w.began.Add(cfg.Duration * time.Duration(i) / samples))
		m.sample(i)
		progress(w.finishedShare() * float64(i) / samples)
	}
	if cfg.Workload != nil {
		w.finishMessages(ctx, progress)
	}
	if !w.going(ctx) {
		return nil, w.err
	}
	return m.result(), nil
}

func (w *world) last() fabric.Address { return fabric.Address(len(w.machines) - 1) }

func (w *world) watch(host fabric.Address) { w.bottleneck = w.net.Hosts()[host].Downlink() }

// check ends the run if there is an error, and reports whether it goes on.
func (w *world) check(err error) bool {
	w.err = cmp.Or(w.err, err)
	return w.err == nil
}

func (w *world) fail(cause error) { w.check(cause) }

func (w *world) going(ctx context.Context) bool { return w.check(ctx.Err()) }

// finishedShare is that of the messages so far, or 1 if flows never finish.
func (w *world) finishedShare() float64 {
	if w.cfg.Workload == nil {
		return 1
	}
	return float64(len(w.messages)) / float64(max(1, len(w.messages)+len(w.flows)))
}

// finishMessages runs on until all have arrived, or the rest are stuck, or the fabric
// has collapsed under resends.
func (w *world) finishMessages(ctx context.Context, progress func(float64)) {
	const step = 20 * time.Microsecond
	var first uint64 // packets that have been sent at least once
	for heard := w.net.Now(); len(w.flows) > 0 && w.net.Now().Sub(heard) < patience && w.going(ctx); {
		w.net.RunUntil(w.net.Now().Add(step))
		s := w.stats()
		if s.Retransmissions > collapseRatio*w.offered+collapseFloor {
			return
		}
		if s.Packets-s.Retransmissions > first {
			first, heard = s.Packets-s.Retransmissions, w.net.Now()
		}
		progress(w.finishedShare())
	}
}

// stats sums those of all senders so far.
func (w *world) stats() cc.Stats {
	sum := w.closed
	for _, t := range w.flows {
		if t.conn != nil {
			addStats(&sum, t.conn.Stats())
		}
	}
	return sum
}

func (w *world) failBusiestTrunk() {
	trunks := slices.DeleteFunc(w.net.Ports(), func(p *fabric.Port) bool { return !p.Trunk() })
	w.net.Fail(slices.MaxFunc(trunks, func(a, b *fabric.Port) int { return cmp.Compare(a.Sent(), b.Sent()) }), w.cfg.Reroute)
}
