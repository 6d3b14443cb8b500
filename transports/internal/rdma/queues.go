package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Making, connecting and destroying a NIC's queues takes its firmware milliseconds, and so
// is done outside the driver's lock. A soft device does it at once, and needs the lock.

// firstCQDepth is small, since a NIC's queues count against the memlock limit.
const firstCQDepth = 256

// A queue is a completion queue, with the number of entries that nothing has
// reserved. It therefore cannot overflow.
type queue struct {
	verbs.CQ
	depth int
	free  atomic.Int64
}

// entries are a reservation in a queue.
type entries struct {
	queue *queue
	count int
}

func (e entries) release() { e.queue.free.Add(int64(e.count)) }

// A QP is a queue pair with room for its completions.
type QP struct {
	verbs.QP
	entries entries
	owner   Owner
	// control keeps Connect apart from Destroy, since a link can fail during set-up.
	control sync.Mutex
	aborted bool
}

// An SRQ is a shared receive queue with room for its completions.
type SRQ struct {
	verbs.SRQ
	entries entries
}

// Close is a command.
func (s *SRQ) Close() error {
	defer s.entries.release()
	return s.SRQ.Close()
}

// Command is for a caller outside the driver's lock, which do takes. It calls f, which gives
// the device a command, with or without the lock as the device needs.
func (a *Adapter) Command(do func(func()), f func()) {
	if a.Info.Soft {
		do(f)
	} else {
		f()
	}
}

// MakeQP is a command. It makes a queue pair, whose receives are those of srq unless that is nil.
func (a *Adapter) MakeQP(kind verbs.QPType, limits verbs.Limits, srq *SRQ) (*QP, error) {
	config := verbs.QPConfig{Type: kind, Limits: limits}
	if srq != nil {
		config.SRQ = srq.SRQ
	}
	return a.makeQP(config)
}

func (a *Adapter) makeQP(config verbs.QPConfig) (*QP, error) {
	count := config.Limits.SendDepth
	if config.SRQ == nil {
		count += config.Limits.RecvDepth
	}
	e, err := a.reserveEntries(count)
	if err != nil {
		return nil, err
	}
	config.CQ = e.queue.CQ
	qp, err := a.Device.NewQP(config)
	if err != nil {
		e.release()
		return nil, err
	}
	return &QP{QP: qp, entries: e}, nil
}

// MakeSRQ is a command. It returns nil if the device has no such queue to give.
func (a *Adapter) MakeSRQ(depth int) (*SRQ, error) {
	e, err := a.reserveEntries(depth)
	if err != nil {
		return nil, err
	}
	srq, err := a.Device.NewSRQ(e.queue.CQ, depth)
	if err != nil {
		e.release()
		return nil, nil // queue pairs can do without
	}
	return &SRQ{srq, e}, nil
}

func (a *Adapter) reserveEntries(count int) (entries, error) {
	a.making.Lock()
	defer a.making.Unlock()
	// Each queue costs every turn a call, so a new one has room for more.
	queues, depth := *a.queues.Load(), max(firstCQDepth, 2*count)
	for _, q := range queues {
		if q.free.Load() >= int64(count) {
			q.free.Add(-int64(count))
			return entries{q, count}, nil
		}
		depth = max(depth, 4*q.depth)
	}
	depth = min(1<<bits.Len(uint(depth-1))-1, a.Info.MaxCQDepth) // drivers add an entry, and round up
	if depth < count {
		return entries{}, fmt.Errorf("%s has completion queues of %d entries, and a connection needs %d", a.Info.Name, depth, count)
	}
	if a.Info.Soft {
		depth = a.Info.MaxCQDepth // it costs nothing until it is used
	}
	cq, err := a.Device.NewCQ(depth)
	if err != nil {
		return entries{}, err
	}
	q := &queue{CQ: cq, depth: depth}
	q.free.Store(int64(depth - count))
	a.queues.Store(new(append(slices.Clip(queues), q)))
	return entries{q, count}, nil
}

// Adopt has the completions and the events of qp go to owner.
func (a *Adapter) Adopt(qp *QP, owner Owner) {
	qp.owner = owner
	a.owners.Put(qp.Num(), qp)
}

// disown must precede Close, after which the number may be another's.
func (a *Adapter) disown(qp *QP) {
	if a.owners.Get(qp.Num()) == qp {
		a.owners.Take(qp.Num())
	}
}

// NewQP is MakeQP and Adopt, for a soft device.
func (a *Adapter) NewQP(kind verbs.QPType, limits verbs.Limits, owner Owner) (verbs.QP, error) {
	qp, err := a.MakeQP(kind, limits, nil)
	if err != nil {
		return nil, err
	}
	a.Adopt(qp, owner)
	return qp.QP, nil
}

// CloseQP undoes NewQP.
func (a *Adapter) CloseQP(qp verbs.QP) { a.owners.Take(qp.Num()).Discard() }

// Connect is a command.
func (qp *QP) Connect(c verbs.Connection) error {
	qp.control.Lock()
	defer qp.control.Unlock()
	if qp.aborted {
		return transports.ErrClosed
	}
	return qp.QP.Connect(c)
}

// Stop is a command. It aborts a NIC's queue pair that is to be restarted.
func (qp *QP) Stop() error {
	qp.control.Lock()
	defer qp.control.Unlock()
	if qp.aborted {
		return transports.ErrClosed
	}
	return qp.Abort()
}

// Restart leaves RC queue pairs unconnected, under the same numbers, and hands out their last
// completions. Those of a NIC must have been stopped.
func (a *Adapter) Restart(qps ...*QP) (err error) {
	a.drain() // mlx5 discards what has not been polled
	for _, qp := range qps {
		err = errors.Join(err, qp.QP.(restarter).Restart())
	}
	a.drain() // Soft-RoCE may have been in the middle of a packet
	return err
}

// Discard is a command. It destroys a queue pair that has no owner.
func (qp *QP) Discard() {
	_ = qp.Close() // closing the device frees what this could not
	qp.entries.release()
}

// Destroy ends queue pairs on which nothing more is posted. When the device has stopped
// using their memory it calls done, under the driver's lock, which do takes.
func (a *Adapter) Destroy(qps []*QP, do func(func()), done func()) {
	if a.Info.Soft {
		for _, qp := range qps {
			a.CloseQP(qp)
		}
		done()
		return
	}
	a.background(func() {
		for _, qp := range qps {
			qp.control.Lock()
			qp.aborted = true
			_ = qp.Abort() // it can be destroyed in any state
			qp.control.Unlock()
		}
		do(func() {
			a.drain() // or the shared receives among its completions would be lost
			for _, qp := range qps {
				a.disown(qp)
			}
		})
		for _, qp := range qps {
			qp.Discard()
		}
		do(done)
	})
}

// drain hands out at least the completions that there are now.
func (a *Adapter) drain() {
	deepest := slices.MaxFunc(*a.queues.Load(), func(p, q *queue) int { return cmp.Compare(p.depth, q.depth) })
	for left := deepest.depth; left > 0 && a.Complete(a.now); {
		left -= len(a.completions)
	}
}
