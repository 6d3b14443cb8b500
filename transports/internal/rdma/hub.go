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

// A Hub is the engine of one device. Except for Memory and Setup, it is to be
// used under its driver's lock.
type Hub struct {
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

	// Setup guards Tenant, which is what a transport keeps for all its connections
	// on the device. It is closed with the hub.
	Setup  sync.Mutex
	Tenant io.Closer

	queues      []*queue
	owners      idmap.Map[verbs.QPN, tenancy]
	completions [64]verbs.Completion
	interests   []poll.Interest
	failed      atomic.Bool

	// soft is Device, if it is the soft device. doors has the set-ups that are knocking.
	soft  *softroce.Device
	doors map[doorName]*door
}

// A queue is a completion queue, with the number of entries that no queue pair
// has reserved. It therefore cannot overflow.
type queue struct {
	verbs.CQ
	depth, free int
}

type tenancy struct {
	owner   Owner
	queue   *queue
	entries int
}

// NewHub returns a hub that owns device, and may register up to memlock bytes.
func NewHub(device verbs.Device, memlock int64) *Hub {
	h := &Hub{Device: device, Info: device.Info(), FirstSequence: Random, Epoch: Random, Timing: &flow.Software}
	if !h.Info.Soft {
		h.Memory.init(device, memlock)
	}
	if h.soft, _ = device.(*softroce.Device); h.soft != nil {
		h.doors = make(map[doorName]*door)
		h.soft.HandleKnocks(h.knocked)
	}
	for _, fd := range device.Descriptors() {
		h.interests = append(h.interests, poll.Interest{FD: fd})
	}
	return h
}

// NewQP makes a queue pair whose completions go to owner.
func (h *Hub) NewQP(kind verbs.QPType, limits verbs.Limits, owner Owner) (verbs.QP, error) {
	entries := limits.SendDepth + limits.RecvDepth
	q, err := h.queueFor(entries)
	if err != nil {
		return nil, err
	}
	qp, err := h.Device.NewQP(verbs.QPConfig{Type: kind, CQ: q.CQ, Limits: limits})
	if err != nil {
		return nil, err
	}
	q.free -= entries
	h.owners.Put(qp.Num(), &tenancy{owner, q, entries})
	return qp, nil
}

func (h *Hub) queueFor(entries int) (*queue, error) {
	depth := firstCQDepth
	for _, q := range h.queues {
		if q.free >= entries {
			return q, nil
		}
		depth = 4 * q.depth
	}
	if depth = min(max(depth, entries), h.Info.MaxCQDepth); depth < entries {
		return nil, fmt.Errorf("%s has completion queues of %d entries, and a connection needs %d", h.Info.Name, depth, entries)
	}
	if h.Info.Soft {
		depth = h.Info.MaxCQDepth // it costs nothing until it is used
	}
	cq, err := h.Device.NewCQ(depth)
	if err != nil {
		return nil, err
	}
	q := &queue{cq, depth, depth}
	h.queues = append(h.queues, q)
	return q, nil
}

// CloseQP destroys a queue pair whose completions have been drained.
func (h *Hub) CloseQP(qp verbs.QP) {
	t := h.owners.Take(qp.Num())
	t.queue.free += t.entries
	_ = qp.Close() // closing the device frees what this could not
}

// Receive implements driver.Engine.
func (h *Hub) Receive(now cc.Time) bool {
	active := h.Device.Receive(now)
	active = h.Complete(now) || active
	h.heedEvents(now)
	return active
}

// Complete hands out the completions that there are, and reports whether there were any.
func (h *Hub) Complete(now cc.Time) (active bool) {
	for _, q := range h.queues {
		// What a soft device has completed costs no call to poll; a NIC could keep
		// this loop going for ever.
		for more := true; more; {
			n, err := q.Poll(h.completions[:])
			if err != nil {
				h.fail(err)
				break
			}
			for i := range n {
				if t := h.owners.Get(h.completions[i].QP); t != nil {
					t.owner.Complete(now, &h.completions[i])
				}
			}
			active, more = active || n > 0, h.Info.Soft && n == len(h.completions)
		}
	}
	return active
}

func (h *Hub) heedEvents(now cc.Time) {
	for event, ok := h.Device.NextEvent(); ok; event, ok = h.Device.NextEvent() {
		switch t := h.owners.Get(event.QP); {
		case event.Kind == verbs.DeviceFailed:
			h.fail(errors.New(event.Cause))
		case event.Kind == verbs.QPFailed && t != nil:
			t.owner.Fail(fmt.Errorf("%s: %s", h.Info.Name, event.Cause))
		case event.Kind == verbs.QPStalled && t != nil:
			t.owner.Stalled(now, event.Cause)
		}
	}
}

// Retire has new connections open the device anew.
func (h *Hub) Retire() { h.failed.Store(true) }

func (h *Hub) fail(cause error) {
	h.Retire()
	cause = fmt.Errorf("the RDMA device %s failed: %w", h.Info.Name, cause)
	for _, num := range h.owners.Keys() {
		if t := h.owners.Get(num); t != nil {
			t.owner.Fail(cause)
		}
	}
}

// Flush implements driver.Engine.
func (h *Hub) Flush(now cc.Time) {
	h.Timers.Run(now)
	h.Device.Flush(now)
}

// Deadline implements driver.Engine.
func (h *Hub) Deadline() cc.Time { return min(h.Timers.Deadline(), h.Device.Deadline()) }

// Arm implements driver.Engine.
func (h *Hub) Arm() []poll.Interest {
	if err := h.Device.Arm(); err != nil {
		h.fail(err)
		return nil
	}
	return h.interests
}

// Stats completes a connection's statistics with the device's.
func (h *Hub) Stats(flow cc.Stats) transports.Stats {
	stats := transports.Stats{Stats: flow}
	if counter, ok := h.Device.(interface{ Dropped() uint64 }); ok {
		stats.Dropped = counter.Dropped()
	}
	if h.Memory.arena != nil {
		stats.Registered, stats.RegisteredHeld = h.Memory.arena.Usage()
	}
	return stats
}

// Close implements driver.Engine.
func (h *Hub) Close() error {
	var errs []error
	if h.Tenant != nil {
		errs = append(errs, h.Tenant.Close())
	}
	for _, q := range h.queues {
		errs = append(errs, q.Close())
	}
	if h.Memory.arena != nil {
		errs = append(errs, h.Memory.arena.Close(), h.Memory.adopted.close())
	}
	return errors.Join(append(errs, h.Device.Close())...)
}
