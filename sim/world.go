package sim

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	// A world opens and closes flows, and shows its progress, at least this often.
	longestStep = 20 * time.Microsecond
	// A network of more hosts than this has enough to do in each of its windows.
	manyHosts = 4096
	// patience is how long traffic is waited for while none of it gets further.
	patience = 4 * simhost.MaxTimeout
)

// Each use of the seed has its own stream, so that runs which differ in a scheme
// still have the same traffic.
const (
	failureStream = iota
	trafficStream
	portStream
	placementStream
	firstHostStream
	faultStream = 1 << 32
)

// A model moves flows through the network.
type model interface {
	// open is told of a flow, which starts no earlier than now.
	open(*flow, fabric.Path)
	// advance runs until a time. It calls world.landed for each flow that arrives.
	advance(until time.Duration)
	// settle brings the flows' counts of what was delivered up to date.
	settle()
	// headway returns a number that grows while flows get further, and whether there is any hope that they end.
	headway() (mark uint64, hope bool)
	// report adds what only this model knows.
	report(*Result)
}

// A job is traffic other than flows, and the run lasts as long as it does.
type job interface {
	// poll is called between steps. It returns the share that is done, which is 1 at the end.
	poll() float64
	report(*Result)
}

// A world is a run in progress. Its times count from the run's start.
type world struct {
	cfg      *Config
	scenario *Scenario
	net      *fabric.Network
	classes  []*class
	model    model
	job      job
	monitor  *monitor
	// random is for the traffic, and ports for its source ports.
	random, ports *rand.Rand
	now, step     time.Duration
	// err is the first thing that went wrong, on any thread, and ends the run.
	err atomic.Pointer[error]

	// upcoming is the next flow of the traffic, if there is one, and pull gets the one after.
	upcoming *flow
	pull     func() (flow, bool)
	// flows have opened and not landed.
	flows  []*flow
	opened int
	// unacknowledged counts the flows whose acknowledgement may yet start others.
	unacknowledged int
	path           fabric.Path
	// offered is the size of all messages so far, and landedBy that of each class's that have landed.
	offered  int64
	landedBy []int64
	messages []Message

	// bottleneck is the port that the scenario congests, if it knows one.
	bottleneck *fabric.Port
	// bySender says that a sender's long flows are reported as one.
	bySender bool
}

// Run simulates cfg, which should start as a [Scenario.Defaults]. The same cfg gives the same result.
//
// It calls progress, which may be nil, with the share of the run that is done. It returns an error if cfg
// is wrong, if it needs more flows or messages than a run can hold, or if ctx ends. Traffic that gets stuck
// is no error: the result counts it as Unfinished.
//
// The controllers of different flows may run at the same time. If they share anything, set cfg.Threads to 1.
func Run(ctx context.Context, cfg Config, progress func(float64)) (*Result, error) {
	w, err := newWorld(cfg)
	if err != nil {
		return nil, err
	}
	if progress == nil {
		progress = func(float64) {}
	}
	pull, stop := iter.Pull(w.scenario.traffic(w))
	defer stop()
	w.pull = pull
	w.pullNext()
	if !w.going(ctx) {
		return nil, *w.err.Load()
	}

	m := newMeter(w)
	switch {
	case w.job != nil && w.cfg.Model == "flow":
		// Such a job keeps its own time.
		for share := 0.0; share < 1 && w.going(ctx); progress(share) {
			share = w.job.poll()
		}
	case w.cfg.openEnded():
		w.finish(ctx, m, progress)
	default:
		m.runTimed(ctx, progress)
		if w.offered > 0 {
			w.finish(ctx, m, progress)
		}
	}
	if !w.going(ctx) {
		return nil, *w.err.Load()
	}
	return m.result(), nil
}

func newWorld(given Config) (*world, error) {
	cfg, s, err := given.complete()
	if err == nil {
		err = cfg.check(s)
	}
	if err != nil {
		return nil, err
	}
	telemetry := slices.ContainsFunc(cfg.controllers(), func(name string) bool {
		algorithm, _ := cc.Lookup(name) // check has found it
		return algorithm.Needs&cc.SignalTelemetry != 0
	})
	w := &world{
		cfg: cfg, scenario: s, net: newNetwork(cfg, s, telemetry), step: longestStep,
		random: rand.New(rand.NewPCG(cfg.Seed, trafficStream)), ports: rand.New(rand.NewPCG(cfg.Seed, portStream)),
	}
	if err := cmp.Or(cfg.failLinks(w.net), cfg.checkLaneSize(w.net)); err != nil {
		return nil, err
	}
	if lookahead := w.net.Lookahead(); lookahead > 0 && len(w.net.Hosts()) > manyHosts {
		w.step = min(w.step, lookahead)
	}
	// The last host may be an engine inside a switch.
	rtt := max(roundTrip(w.pathOf(0, w.last(), 0), cfg.MTU), roundTrip(w.pathOf(0, 1, 0), cfg.MTU))
	if w.classes, err = cfg.classes(s, rtt); err != nil {
		return nil, err
	}
	w.landedBy = make([]int64, len(w.classes))
	if cfg.Model == "flow" {
		w.model = newFluid(w)
	} else {
		w.model = newPackets(w)
	}
	return w, nil
}

func (w *world) last() fabric.Address { return fabric.Address(len(w.net.Hosts()) - 1) }

func (w *world) watch(host fabric.Address) { w.bottleneck = w.net.Hosts()[host].Downlink() }

// pathOf returns a path that lasts until the next call.
func (w *world) pathOf(from, to fabric.Address, sourcePort uint16) fabric.Path {
	w.path = w.net.AppendPath(w.path[:0], from, to, sourcePort)
	return w.path
}

// sourcePorts is the range that NICs use, less room for a flow's other paths.
const sourcePorts = 1<<14 - 256

func (w *world) newPort() uint16 { return uint16(udpPort + w.ports.IntN(sourcePorts)) }

// check ends the run if there is an error, and reports whether there is none.
func (w *world) check(err error) bool {
	if err != nil {
		w.err.CompareAndSwap(nil, new(err))
	}
	return err == nil
}

func (w *world) fail(cause error) { w.check(cause) }

func (w *world) going(ctx context.Context) bool { return w.check(ctx.Err()) && w.err.Load() == nil }

func (w *world) pullNext() {
	w.upcoming = nil
	if f, ok := w.pull(); ok {
		w.upcoming = &f
	}
}

// add counts a flow among those in progress.
func (w *world) add(f *flow) {
	f.id, f.index, w.flows = w.opened, len(w.flows), append(w.flows, f)
	w.opened++
}

func (w *world) open(f *flow) {
	w.add(f)
	if !f.hasClass {
		f.class = deal(w.classes)
	}
	f.sourcePort = w.newPort()
	path := w.pathOf(f.from, f.to, f.sourcePort)
	if f.size != endless {
		f.ideal = idealTime(path, f.size, w.cfg.MTU)
		w.offered += f.size
	}
	if tell := f.onAcknowledged; tell != nil {
		w.unacknowledged++
		f.onAcknowledged = func(now time.Duration) {
			w.unacknowledged--
			tell(now)
		}
	}
	w.model.open(f, path)
}

// landed is told that all of a flow has arrived.
func (w *world) landed(f *flow, at time.Duration) {
	w.landedBy[f.class] += f.size
	if w.job == nil {
		w.messages = append(w.messages, w.message(f, at, true))
	}
	last := w.flows[len(w.flows)-1]
	last.index, w.flows[f.index] = f.index, last
	w.flows = w.flows[:len(w.flows)-1]
}

// advance takes one step toward a time.
func (w *world) advance(until time.Duration) {
	until = min(until, w.now+w.step)
	for w.upcoming != nil && w.upcoming.start <= until {
		if len(w.flows) == maxFlows {
			w.fail(fmt.Errorf("over %d flows are in progress at once; lower --load or --hosts, or offer fewer", maxFlows))
			return
		}
		w.open(w.upcoming)
		w.pullNext()
	}
	w.model.advance(until)
	w.now = until
}

// landedShare is that of the messages so far, or 1 if there are none.
func (w *world) landedShare() float64 {
	if w.offered == 0 {
		return 1
	}
	var landed int64
	for _, n := range w.landedBy {
		landed += n
	}
	return float64(landed) / float64(w.offered)
}

// ended reports whether the job is done, or else all messages have arrived, and if not how much has.
func (w *world) ended() (share float64, ended bool) {
	if w.job != nil {
		share = w.job.poll()
		return share, share == 1
	}
	share = w.landedShare()
	ended = share == 1 && w.upcoming == nil && w.unacknowledged == 0
	if t := w.cfg.Traffic; t != nil {
		share = float64(len(w.messages)) / float64(len(t.flows))
	}
	return share, ended
}

// finish runs on until the traffic has ended, or what is left is stuck.
func (w *world) finish(ctx context.Context, m *meter, progress func(float64)) {
	const lookEvery = 100 * time.Microsecond
	limit := 2 * maxDuration
	if c := w.cfg; c.openEnded() && c.Duration > 0 && w.job == nil {
		limit = c.Duration
	}
	var furthest float64
	for heard, looked := w.now, w.now; w.now < limit && w.going(ctx); {
		share, ended := w.ended()
		if ended {
			return
		}
		progress(share)
		if w.now-looked >= lookEvery {
			// The traffic beside a job goes on even if that is stuck.
			mark, hope := w.model.headway()
			if w.job == nil {
				share = float64(mark)
			}
			if share > furthest || w.job == nil && w.upcoming != nil {
				furthest, heard = share, w.now
			}
			if !hope || w.now-heard >= patience {
				return
			}
			looked = w.now
		}
		w.advance(min(m.due(), limit))
		m.sampleIfDue()
	}
}
