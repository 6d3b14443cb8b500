// Package rdma is what the transports rc and ud share: the choice of a device,
// an engine and a registered pool for each poller's connections on it, the
// exchange that connects two ends, and the watch over a peer's life.
package rdma

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// firstCQDepth is small, since a NIC's queues count against the memlock limit.
const firstCQDepth = 256

// An Owner is told what happens to its queue pairs.
type Owner interface {
	Complete(now cc.Time, c *verbs.Completion)
	// Stalled says that the peer has long acknowledged nothing.
	Stalled(now cc.Time, cause string)
	Fail(cause error)
}

// An Adapter is the engine of one device. Except for Memory and Setup, it is to be
// used under its driver's lock.
type Adapter struct {
	Device verbs.Device
	Info   verbs.Info
	Memory Memory
	Timers wheel.Wheel
	// FirstSequence picks the number of a connection's first packet, of which a
	// transport uses as many low bits as it has.
	FirstSequence func() uint32
	// Epoch picks a number that tells a session from its predecessors.
	Epoch func() uint32
	// Timing is for the flows that run above the device.
	Timing *flow.Timing

	// Setup guards Shared, which is what a transport keeps for all its connections
	// on the device. It is closed with the adapter.
	Setup  sync.Mutex
	Shared io.Closer

	queues      []*queue
	owners      idmap.Map[verbs.QPN, ownedQP]
	completions [64]verbs.Completion
	interests   []poll.Interest
	failed      atomic.Bool

	// soft is Device, if it is the soft device. bindings has the set-ups that are crossing NAT.
	soft     *softroce.Device
	bindings map[bindingKey]*binding
}

// A queue is a completion queue, with the number of entries that no queue pair
// has reserved. It therefore cannot overflow.
type queue struct {
	verbs.CQ
	depth, free int
}

type ownedQP struct {
	owner   Owner
	queue   *queue
	entries int
}

// NewAdapter returns an adapter that owns device, and may register up to memlock bytes.
func NewAdapter(device verbs.Device, memlock int64) *Adapter {
	a := &Adapter{Device: device, Info: device.Info(), FirstSequence: Random, Epoch: Random, Timing: &flow.Software}
	if !a.Info.Soft {
		a.Memory.init(device, memlock)
	}
	a.soft, _ = device.(*softroce.Device)
	if a.soft != nil {
		a.bindings = make(map[bindingKey]*binding)
		a.soft.HandleBindings(a.onBinding)
	}
	for _, fd := range device.Descriptors() {
		a.interests = append(a.interests, poll.Interest{FD: fd})
	}
	return a
}

// NewQP makes a queue pair whose completions go to owner.
func (a *Adapter) NewQP(kind verbs.QPType, limits verbs.Limits, owner Owner) (verbs.QP, error) {
	entries := limits.SendDepth + limits.RecvDepth
	q, err := a.queueFor(entries)
	if err != nil {
		return nil, err
	}
	qp, err := a.Device.NewQP(verbs.QPConfig{Type: kind, CQ: q.CQ, Limits: limits})
	if err != nil {
		return nil, err
	}
	q.free -= entries
	a.owners.Put(qp.Num(), &ownedQP{owner, q, entries})
	return qp, nil
}

func (a *Adapter) queueFor(entries int) (*queue, error) {
	depth := firstCQDepth
	for _, q := range a.queues {
		if q.free >= entries {
			return q, nil
		}
		depth = 4 * q.depth
	}
	depth = min(max(depth, entries), a.Info.MaxCQDepth)
	if depth < entries {
		return nil, fmt.Errorf("%s has completion queues of %d entries, and a connection needs %d", a.Info.Name, depth, entries)
	}
	if a.Info.Soft {
		depth = a.Info.MaxCQDepth // it costs nothing until it is used
	}
	cq, err := a.Device.NewCQ(depth)
	if err != nil {
		return nil, err
	}
	q := &queue{cq, depth, depth}
	a.queues = append(a.queues, q)
	return q, nil
}

// CloseQP destroys a queue pair whose completions have been drained.
func (a *Adapter) CloseQP(qp verbs.QP) {
	t := a.owners.Take(qp.Num())
	t.queue.free += t.entries
	_ = qp.Close() // closing the device frees what this could not
}

// Receive implements driver.Engine.
func (a *Adapter) Receive(now cc.Time) bool {
	active := a.Device.Receive(now)
	active = a.Complete(now) || active
	a.heedEvents(now)
	return active
}

// Complete hands out the completions that there are, and reports whether there were any.
func (a *Adapter) Complete(now cc.Time) (active bool) {
	for _, q := range a.queues {
		// What a soft device has completed costs no call to poll; a NIC could keep
		// this loop going for ever.
		for more := true; more; {
			n, err := q.Poll(a.completions[:])
			if err != nil {
				a.fail(err)
				break
			}
			for i := range n {
				if t := a.owners.Get(a.completions[i].QP); t != nil {
					t.owner.Complete(now, &a.completions[i])
				}
			}
			active, more = active || n > 0, a.Info.Soft && n == len(a.completions)
		}
	}
	return active
}

func (a *Adapter) heedEvents(now cc.Time) {
	for event, ok := a.Device.NextEvent(); ok; event, ok = a.Device.NextEvent() {
		switch t := a.owners.Get(event.QP); {
		case event.Kind == verbs.DeviceFailed:
			a.fail(errors.New(event.Cause))
		case event.Kind == verbs.QPFailed && t != nil:
			t.owner.Fail(fmt.Errorf("%s: %s", a.Info.Name, event.Cause))
		case event.Kind == verbs.QPStalled && t != nil:
			t.owner.Stalled(now, event.Cause)
		}
	}
}

// Retire has new connections open the device anew.
func (a *Adapter) Retire() { a.failed.Store(true) }

func (a *Adapter) fail(cause error) {
	a.Retire()
	cause = fmt.Errorf("the RDMA device %s failed: %w", a.Info.Name, cause)
	for _, num := range a.owners.Keys() {
		if t := a.owners.Get(num); t != nil {
			t.owner.Fail(cause)
		}
	}
}

// Flush implements driver.Engine.
func (a *Adapter) Flush(now cc.Time) {
	a.Timers.Run(now)
	a.Device.Flush(now)
}

// Deadline implements driver.Engine.
func (a *Adapter) Deadline() cc.Time { return min(a.Timers.Deadline(), a.Device.Deadline()) }

// Arm implements driver.Engine.
func (a *Adapter) Arm() []poll.Interest {
	if err := a.Device.Arm(); err != nil {
		a.fail(err)
		return nil
	}
	return a.interests
}

// Stats completes a connection's statistics with the device's.
func (a *Adapter) Stats(flow cc.Stats) transports.Stats {
	stats := transports.Stats{Stats: flow}
	if counter, ok := a.Device.(interface{ Dropped() uint64 }); ok {
		stats.Dropped = counter.Dropped()
	}
	if a.Memory.arena != nil {
		stats.Registered, stats.RegisteredHeld = a.Memory.arena.Usage()
	}
	return stats
}

// Close implements driver.Engine.
func (a *Adapter) Close() error {
	var errs []error
	if a.Shared != nil {
		errs = append(errs, a.Shared.Close())
	}
	for _, q := range a.queues {
		errs = append(errs, q.Close())
	}
	if a.Memory.arena != nil {
		errs = append(errs, a.Memory.arena.Close(), a.Memory.adopted.close())
	}
	return errors.Join(append(errs, a.Device.Close())...)
}
