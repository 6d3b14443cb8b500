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
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// An Owner is told what happens to its queue pairs.
type Owner interface {
	Complete(now cc.Time, c *verbs.Completion)
	// Stalled says that the peer has long acknowledged nothing.
	Stalled(now cc.Time, cause string)
	Fail(cause error)
}

// An Adapter is the engine of one device. It is to be used under its driver's lock, except
// for Memory and where a method says otherwise.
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
	// Down says that the port carries no traffic at present, and Downs counts the times that it went down.
	Down  bool
	Downs int

	// shared is what each transport keeps for all its connections on the device.
	sharing sync.Mutex
	shared  []io.Closer

	// background runs what would hold up the poller. In virtual time it does so at once.
	background func(func())
	pending    sync.WaitGroup
	// node is the NUMA node of the device.
	node int
	// now is the time of the latest turn.
	now cc.Time

	// making guards the growth of queues, and the taking of their entries.
	making      sync.Mutex
	queues      atomic.Pointer[[]*queue]
	owners      idmap.Map[verbs.QPN, QP]
	completions [64]verbs.Completion
	interests   []poll.Interest
	failed      atomic.Bool

	// soft is Device, if it is the soft device.
	soft *softroce.Device
}

// NewAdapter returns an adapter that owns device, and may register up to memlock bytes.
func NewAdapter(device verbs.Device, memlock int64) *Adapter {
	a := &Adapter{Device: device, Info: device.Info(), FirstSequence: Random, Epoch: Random, Timing: &flow.Software}
	a.background = func(f func()) { f() }
	a.queues.Store(new([]*queue))
	a.node = arenas.NoNode
	if placed, ok := device.(interface{ Node() int }); ok {
		a.node = placed.Node()
	}
	if !a.Info.Soft {
		a.Memory.init(device, memlock, func(f func()) { a.background(f) })
	}
	a.soft, _ = device.(*softroce.Device)
	for _, fd := range device.Descriptors() {
		a.interests = append(a.interests, poll.Interest{FD: fd})
	}
	return a
}

// Share returns the adapter's T, which open makes for the first connection that asks. It is
// closed with the adapter. Share must not be called under the driver's lock.
func Share[T io.Closer](a *Adapter, open func() (T, error)) (T, error) {
	a.sharing.Lock()
	defer a.sharing.Unlock()
	for _, s := range a.shared {
		if shared, ok := s.(T); ok {
			return shared, nil
		}
	}
	shared, err := open()
	if err == nil {
		a.shared = append(a.shared, shared)
	}
	return shared, err
}

// Receive implements driver.Engine.
func (a *Adapter) Receive(now cc.Time) bool {
	a.now = now
	active := a.Device.Receive(now)
	active = a.Complete(now) || active
	a.heedEvents(now)
	return active
}

// Complete hands out the completions that there are, and reports whether there were any.
func (a *Adapter) Complete(now cc.Time) (active bool) {
	for _, q := range *a.queues.Load() {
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
		case event.Kind == verbs.PortChanged:
			a.Retire() // its connections go on for as long as their packets arrive
		case event.Kind == verbs.PortDown:
			a.Down = true
			a.Downs++
		case event.Kind == verbs.PortUp:
			a.Down = false
		case event.Kind == verbs.QPFailed && t != nil:
			t.owner.Fail(fmt.Errorf("%s: %s", a.Info.Name, event.Cause))
		case event.Kind == verbs.QPStalled && t != nil:
			t.owner.Stalled(now, event.Cause)
		}
	}
}

// Now is the time of the latest turn.
func (a *Adapter) Now() cc.Time { return a.now }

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
	a.now = now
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
	for _, shared := range a.shared {
		errs = append(errs, shared.Close())
	}
	a.pending.Wait()
	for _, q := range *a.queues.Load() {
		errs = append(errs, q.Close())
	}
	if a.Memory.arena != nil {
		errs = append(errs, a.Memory.close())
	}
	return errors.Join(append(errs, a.Device.Close())...)
}
