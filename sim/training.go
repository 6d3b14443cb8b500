package sim

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	trainingSteps = 4
	// A rank computes for computeShare of an ideal allreduce's time. Its machine differs from the others
	// by up to speedSpread, and a step from the next by stepSpread.
	computeShare, speedSpread, stepSpread = 1.5, 0.02, 0.05
	// healthyLoss is that of every link.
	healthyLoss = 1e-6
	// A job that has taken hangFactor times as long as it should is diagnosed as it stands.
	hangFactor  = 3
	maxTrainers = 1024
)

// training is a job whose ranks compute and then sum a vector over a ring, a few times. It hides a fault.
type training struct {
	*world
	model  *packets
	random *rand.Rand
	// trainers has the ranks. The flow of each goes to the next.
	trainers []*trainer
	// forecast is the time of an allreduce on an idle fabric.
	forecast, compute time.Duration
	// injected describes the fault.
	injected string
	counters *linkCounters
}

// A trainer is a rank, and what its process would record.
type trainer struct {
	*rank
	random  *rand.Rand
	machine *machine
	conn    simhost.Conn
	port    uint16
	path    fabric.Path
	// slowness multiplies its time of computing.
	slowness   float64
	operations []snapshot.Operation
	// since is when it last entered or left one.
	since time.Duration
	// sending is kept by this rank's thread, and landing by that of the next.
	sending, landing moments
}

// moments adds up bytes, and the times at which they passed.
type moments struct{ bytes, byteNanoseconds float64 }

func (m *moments) add(bytes int64, at time.Duration) {
	m.bytes, m.byteNanoseconds = m.bytes+float64(bytes), m.byteNanoseconds+float64(bytes)*float64(at)
}

func (c *Config) checkTraining() error {
	err := errors.Join(oneOf("fault", c.Fault), within("hosts", c.Hosts, 4, maxTrainers), within("size", c.Size, 1<<20, 1<<30))
	switch {
	case err != nil:
		return err
	case c.Routing != "ecmp":
		return errors.New("a diagnosis needs each flow to have one path; choose --routing ecmp")
	case c.Fault == "pause-storm" && c.Fabric != "pfc":
		return errors.New("--fault pause-storm needs --fabric pfc")
	}
	return nil
}

func (w *world) train() iter.Seq[flow] {
	c := w.cfg
	t := &training{world: w, model: w.model.(*packets), random: rand.New(rand.NewPCG(c.Seed, faultStream))}
	w.job, t.counters = t, countLinks(w.net)
	// Each of a ring's stages takes its part of the vector, or the way of one segment if that is longer.
	path, part := w.pathOf(0, w.last(), 0), int64(c.Size)/int64(c.Hosts)
	sending := c.Rate.TimeFor(cc.Bytes(part + packetsOf(part, c.MTU)*(simhost.HeaderSize+fabric.Overhead)))
	t.forecast = time.Duration(2*(c.Hosts-1)) * max(sending, idealTime(path, min(part, int64(c.Segment)), c.MTU))
	t.compute = time.Duration(computeShare * float64(t.forecast))
	var hosts []fabric.Address
	for _, host := range t.random.Perm(len(w.net.Hosts()))[:c.Hosts] {
		hosts = append(hosts, fabric.Address(host))
		t.trainers = append(t.trainers, &trainer{
			machine: t.model.machine(fabric.Address(host)), random: rand.New(rand.NewPCG(t.random.Uint64(), 0)), slowness: t.between(1-speedSpread, 1+speedSpread),
		})
	}
	for _, p := range t.counters.ports {
		p.Damage(max(p.Link().Loss, healthyLoss))
	}
	if !w.check(t.spreadFlows()) || !w.check(t.inject()) {
		return noFlows
	}
	ring := *c
	ring.Algorithm = "ring"
	for i, r := range w.connectRanks(trainingCarrier{t.model, t.trainers}, ring.timetable(), hosts).all {
		t.trainers[i].rank = r
		t.step(t.trainers[i])
	}
	return w.uniform(len(w.net.Hosts()))
}

func (t *training) between(least, most float64) float64 {
	return least + (most-least)*t.random.Float64()
}

func (t *training) next(rank int) *trainer { return t.trainers[(rank+1)%len(t.trainers)] }

// route draws source ports for a rank's flow until its path is as wanted.
func (t *training) route(rank int, wanted func(fabric.Path) bool) bool {
	const draws = 200
	r := t.trainers[rank]
	for range draws {
		port := t.newPort()
		if path := t.pathOf(r.machine.address, t.next(rank).machine.address, port); wanted(path) {
			r.port, r.path = port, slices.Clone(path)
			return true
		}
	}
	return false
}

// spreadFlows gives each flow links of its own, as the operators of training clusters do.
func (t *training) spreadFlows() error {
	const attempts = 200
	for range attempts {
		taken, placed := make(map[*fabric.Port]bool), 0
		free := func(path fabric.Path) bool {
			return !slices.ContainsFunc(path, func(p *fabric.Port) bool { return taken[p] })
		}
		for _, rank := range t.random.Perm(len(t.trainers)) {
			if !t.route(rank, free) {
				break
			}
			placed++
			for _, p := range t.trainers[rank].path {
				taken[p] = true
			}
		}
		if placed == len(t.trainers) {
			return nil
		}
	}
	return fmt.Errorf("a healthy job needs links of its own for each of its %d flows, and none such were found; choose a leaf-spine with more --spines", len(t.trainers))
}

// A trainingCarrier gives each flow the port that was chosen for it, and notes what passes.
type trainingCarrier struct {
	*packets
	trainers []*trainer
}

func (c trainingCarrier) channel(from, to fabric.Address, _ uint16, landed func(int64)) channel {
	r := c.trainers[slices.IndexFunc(c.trainers, func(r *trainer) bool { return r.machine.address == from })]
	conn := c.packets.channel(from, to, r.port, func(n int64) {
		r.landing.add(n, c.clock(to))
		landed(n)
	})
	if conn == nil {
		return nil
	}
	r.conn = conn.(simhost.Conn)
	return r
}

// Write implements channel.
func (r *trainer) Write(n int64) {
	r.sending.add(n, r.clock(r.host))
	r.conn.Write(n)
}

// step has a rank compute, sum the vector, and take its next step.
func (t *training) step(r *trainer) {
	took := time.Duration(float64(t.compute) * r.slowness * (1 + stepSpread*(2*r.random.Float64()-1)))
	r.machine.shard.At(r.machine.shard.Now().Add(took), fabric.Func(func() {
		op := snapshot.Operation{Number: uint64(len(r.operations) + 1), Name: "allreduce", Before: took, Unfinished: true}
		r.operations, r.since = append(r.operations, op), r.clock(r.host)
		r.start()
	}))
	r.onDone = func() {
		op := &r.operations[len(r.operations)-1]
		op.Took, op.Unfinished, r.since = r.doneAt-r.since, false, r.doneAt
		if len(r.operations) < trainingSteps {
			t.step(r)
		}
	}
}

// busy reports whether a rank is in an operation.
func (r *trainer) busy() bool {
	return len(r.operations) > 0 && r.operations[len(r.operations)-1].Unfinished
}

func (t *training) poll() float64 {
	t.counters.lookAtPauses(t.now)
	done := 0
	for _, r := range t.trainers {
		if len(r.operations) == trainingSteps && !r.busy() {
			done++
		}
	}
	if done == len(t.trainers) {
		return 1
	}
	return min(float64(t.now)/float64(hangFactor*trainingSteps*(t.compute+t.forecast)), 1)
}
