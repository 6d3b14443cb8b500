package verbstest

import (
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A workQueue holds the slots and the unpolled completions of one send queue or
// one receive queue.
type workQueue struct {
	used   *int // slots, free again only when a completion is polled
	silent int  // unsignalled sends that finished since the last completion
	done   ring.Queue[completion]
}

type completion struct {
	verbs.Completion
	frees int // slots
}

type fakeCQ struct {
	device          *FakeDevice
	depth, held     int
	ready           []*workQueue // those with completions
	overrun, closed bool
}

// NewCQ implements verbs.Device.
func (d *FakeDevice) NewCQ(depth int) (verbs.CQ, error) {
	defer d.command(OpNewCQ)()
	if err := d.admit(OpNewCQ, d.closed); err != nil {
		return nil, err
	}
	if depth < 1 || depth > d.info.MaxCQDepth {
		return nil, fmt.Errorf("%s: a completion queue holds 1 to %d completions, not %d", d.info.Name, d.info.MaxCQDepth, depth)
	}
	cq := &fakeCQ{device: d, depth: depth}
	d.cqs = append(d.cqs, cq)
	return cq, nil
}

func (cq *fakeCQ) push(q *workQueue, c verbs.Completion) {
	d := cq.device
	if cq.overrun || d.dead {
		return
	}
	if cq.held == cq.depth {
		cq.overrun = true
		err := d.misuse("a completion queue of depth %d overflowed", cq.depth)
		d.raise(verbs.Event{Kind: verbs.DeviceFailed, Cause: err.Error()})
		return
	}
	if q.done.Len() == 0 {
		cq.ready = append(cq.ready, q)
	}
	q.done.Push(completion{c, q.silent + 1})
	q.silent = 0
	cq.held++
	d.counters.Completions++
	if d.armed {
		d.armed = false
		d.notify()
	}
}

// pushFailure fills the fields that a failed completion leaves undefined with
// noise, so that code which reads them goes wrong.
func (cq *fakeCQ) pushFailure(q *workQueue, qp verbs.QPN, id uint64, status verbs.Status) {
	random := cq.device.fabric.random
	cq.push(q, verbs.Completion{
		ID: id, QP: qp, Status: status, Vendor: 0xf0 | uint32(status),
		Received: random.IntN(2) == 0,
		Length:   random.IntN(1 << 30),
		SourceQP: verbs.QPN(random.IntN(1 << 24)),
	})
}

func (cq *fakeCQ) Poll(out []verbs.Completion) (int, error) {
	d := cq.device
	d.enter()
	defer d.leave()
	if err := d.admit(OpPoll, cq.closed); err != nil {
		return 0, err
	}
	if cq.overrun {
		return 0, fmt.Errorf("%s: the completion queue overflowed", d.info.Name)
	}
	n := min(len(out), cq.held)
	for i := range n {
		q := cq.ready[d.fabric.random.IntN(len(cq.ready))]
		c := q.done.Pop()
		out[i] = c.Completion
		*q.used -= c.frees
		if q.done.Len() == 0 {
			cq.ready = remove(cq.ready, q)
		}
	}
	cq.held -= n
	return n, nil
}

// forget drops the completions of a queue, as mlx5 does on destroying it.
func (cq *fakeCQ) forget(q *workQueue) {
	cq.held -= q.done.Len()
	cq.ready = remove(cq.ready, q)
}

func (cq *fakeCQ) Close() error {
	d := cq.device
	d.enter()
	defer d.leave()
	if cq.closed {
		return nil
	}
	if slices.ContainsFunc(d.qps, func(qp *fakeQP) bool { return qp.cq == cq }) ||
		slices.ContainsFunc(d.srqs, func(s *fakeSRQ) bool { return s.cq == cq }) {
		return d.misuse("a completion queue was closed before its queue pairs")
	}
	cq.closed = true
	d.cqs = remove(d.cqs, cq)
	return d.count(OpClose)
}
