package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/reduce"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// An aggregation is an allreduce in the switch of a star, whose aggregator is the last host.
type aggregation struct {
	wire
	aggregator *aggregate.Aggregator
	workers    []*worker
	// vector is zeros, and stays so.
	vector []byte
	// The pieces of one vector, and those of all so far that were sent and answered.
	pieces, sent, answered int
}

// A worker is a rank's end of an aggregation.
type worker struct {
	*aggregate.Worker
	job     *aggregation
	machine *machine
	doneAt  time.Duration
}

func (p *packets) newAggregation() *aggregation {
	w, c := p.w, p.w.cfg
	a := &aggregation{wire: p.newWire(w.last()), vector: make([]byte, c.elements()*elementSize)}
	a.pieces = int(packetsOf(int64(len(a.vector)), c.MTU))
	rtt := 2 * w.pathOf(0, w.last(), 0).Transit(1, c.MTU+aggregate.Overhead, c.MTU+aggregate.Overhead)
	// A slot that has lost a piece stands still, so there are twice as many as cover the round trip.
	terms := aggregate.Terms{Job: 1, Slots: int(min(2*c.Rate.BytesIn(rtt), c.Window))/c.MTU + 1, Piece: c.MTU}
	a.aggregator = aggregate.NewAggregator(terms, c.Hosts, aggregate.Root, func(to int, datagram []byte) {
		a.host.Send(a.newPacket(fabric.Address(to), datagram))
	})
	a.host.Attach(a)
	for rank := range c.Hosts {
		m := p.machine(fabric.Address(rank))
		m.worker = &worker{Worker: aggregate.NewWorker(terms, rank, 2*rtt), job: a, machine: m}
		a.workers = append(a.workers, m.worker)
	}
	return a
}

// Receive implements fabric.Endpoint.
func (a *aggregation) Receive(p *fabric.Packet) {
	if packet, ok := aggregate.Parse(a.restore(p)); ok {
		a.aggregator.Handle(packet)
	}
}

// Idle implements fabric.Endpoint.
func (*aggregation) Idle() {}

func (a *aggregation) start() {
	a.answered = 0
	for _, w := range a.workers {
		w.Start(a.vector, reduce.Float32, reduce.Sum)
		w.machine.turn()
	}
}

func (a *aggregation) progress() (share float64, end time.Duration) {
	for _, w := range a.workers {
		end = max(end, w.doneAt)
	}
	return float64(a.answered) / float64(a.pieces*len(a.workers)), end
}

func (a *aggregation) report(r *Result) {
	r.Packets += uint64(a.sent)
	for _, w := range a.workers {
		r.Resent += w.Resent
	}
}

func (w *worker) now() time.Duration { return w.machine.shard.Now().Sub(w.job.model.began) }

func (w *worker) receive(datagram []byte) {
	if packet, ok := aggregate.Parse(datagram); ok && w.Handle(w.now(), packet) {
		w.job.answered++
		w.doneAt = w.now()
	}
}

// turn sends a piece if it may, and returns when its next turn is due.
func (w *worker) turn(maySend bool) cc.Time {
	if m := w.machine; maySend {
		if datagram := w.Poll(w.now()); datagram != nil {
			w.job.sent++
			m.host.Send(m.newPacket(w.job.address, datagram))
		}
	}
	if deadline := w.Deadline(); deadline != aggregate.Never {
		return w.job.model.began.Add(deadline)
	}
	return cc.Never
}

// A switchEstimate is the flow model's allreduce in a switch: the vector goes up, and its last piece comes back.
type switchEstimate struct{ *world }

func (switchEstimate) poll() float64 { return 1 }

func (e switchEstimate) report(r *Result) {
	c, path := e.cfg, e.pathOf(0, e.last(), 0)
	pieces, size := packetsOf(int64(c.Size), c.MTU), int(min(int64(c.Size), int64(c.MTU)))+aggregate.Overhead
	e.describeAllReduce(r, path.Transit(pieces, size, size)+path.Transit(1, size, size), 1)
}
