package verbstest

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// receives are those that wait for a message, on a queue pair or on a shared queue.
type receives struct {
	ring.Queue[verbs.Recv]
	cq          *fakeCQ
	depth, used int
}

func (q *receives) post(recvs []verbs.Recv) (int, error) {
	d := q.cq.device
	d.counters.Posts++
	for i, r := range recvs {
		switch {
		case len(r.Head.Data) > 0:
			return i, d.misuse("receive %d has two SGEs, and erdma takes one", r.ID)
		case q.used >= q.depth:
			d.counters.QueueFull++
			return i, verbs.ErrQueueFull
		}
		q.used++
		q.Push(r)
	}
	return len(recvs), nil
}

type fakeSRQ struct {
	device *FakeDevice
	receives
	closed bool
}

// NewSRQ implements verbs.Device.
func (d *FakeDevice) NewSRQ(completions verbs.CQ, depth int) (verbs.SRQ, error) {
	defer d.command(OpNewSRQ)()
	if err := d.admit(OpNewSRQ, d.closed); err != nil {
		return nil, err
	}
	cq, ok := completions.(*fakeCQ)
	switch {
	case !ok || cq.device != d || cq.closed || depth < 1:
		return nil, d.misuse("NewSRQ needs a depth, and an open completion queue of this device")
	case d.config.NoSRQ || depth > d.config.MaxQueueDepth:
		return nil, fmt.Errorf("%s: create a shared receive queue: %w", d.info.Name, syscall.EOPNOTSUPP)
	}
	s := &fakeSRQ{device: d, receives: receives{cq: cq, depth: depth}}
	d.srqs = append(d.srqs, s)
	return s, nil
}

func (s *fakeSRQ) PostRecv(recvs []verbs.Recv) (int, error) {
	d := s.device
	d.enter()
	defer d.leave()
	if err := d.admit(OpPostRecv, s.closed); err != nil {
		return 0, err
	}
	return s.post(recvs)
}

func (s *fakeSRQ) Close() error {
	d := s.device
	defer d.command(OpClose)()
	if s.closed {
		return nil
	}
	if slices.ContainsFunc(d.qps, func(qp *fakeQP) bool { return qp.srq == s }) {
		return d.misuse("a shared receive queue was closed before its queue pairs")
	}
	s.closed = true
	d.srqs = remove(d.srqs, s)
	return d.count(OpClose)
}
