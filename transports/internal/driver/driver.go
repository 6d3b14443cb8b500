// Package driver runs a transport's engine against the real clock, and makes
// its links safe for many goroutines.
//
// Whoever waits, polls. One token says who is polling: a caller that waits for
// its own reply, or the poller goroutine, which polls for everyone and runs quick
// handlers itself. Others leave their work to the token's holder. When nobody
// holds it, the watchdog goroutine is parked on the engine's descriptors and a
// timer. The same timer tells it when a handler has blocked the poller, which it
// then replaces.
package driver

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
)

// An Engine moves the traffic of some connections. No method may block.
type Engine interface {
	// Receive takes in a bounded amount of traffic, and reports whether it did.
	Receive(now cc.Time) bool
	// Flush runs timers and sends a bounded amount.
	Flush(now cc.Time)
	// Deadline is when Flush next has work.
	Deadline() cc.Time
	// Arm prepares for sleep, and returns what to wake for. Receive is called
	// once more afterwards.
	Arm() []poll.Interest
	Close() error
}

// Now reads the clock that engines are driven by.
func Now() cc.Time { return cc.Time(spin.Now()) }

// A Driver drives one engine.
type Driver struct {
	waiter *poll.Waiter
	// handoff hands the token to the poller; stopping is closed to end it.
	handoff, stopping chan struct{}
	// serving counts the connections on which calls can arrive unasked.
	serving atomic.Int32

	// mu guards the engine and its connections. The token's holder takes it for
	// each turn; wanted counts others that are waiting for it.
	mu       sync.Mutex
	wanted   atomic.Int32
	engine   Engine
	produced []event
	stopped  bool

	// q guards the token and the waiter. It may be taken while mu is held.
	q      sync.Mutex
	woken  []*Link
	closed bool
	// These are written under q. queued says that the token must not be let go before
	// another turn, and armed that traffic will wake the watchdog.
	queued, taken, armed atomic.Bool
	// waiters counts goroutines that rely on someone else's polling.
	waiters atomic.Int32
	// timerAt is the cc.Time at which the timer fires. It is written under q.
	timerAt atomic.Int64

	// runs is odd while the poller runs a job, of this habit. Whoever makes it even
	// again holds the token.
	runs  atomic.Uint64
	habit atomic.Pointer[transports.Habit]

	// asked says that a goroutine which polls several drivers would like the token.
	asked atomic.Bool

	// yieldedAt is the cc.Time at which the poller let other goroutines run, or 0.
	yieldedAt atomic.Int64

	// The rest belongs to the token's holder.
	events   []event
	next     int // the first of events that is not dispatched
	deadline cc.Time
	polledAt cc.Time
	spin     spinner
	relay    relay
	// relied says that a job has run or a caller has left, counting on the timer.
	relied bool
	// watching says that the waiter has the descriptors, armed or not.
	watching bool
	// prepared says that the engine has had no traffic since its Arm.
	prepared bool
	// sparse says that work comes too rarely for spinning or the timer to pay. leftAt is when
	// the token was last let go.
	sparse bool
	leftAt cc.Time
	// served stands in for the event that a request without a job does not make.
	served bool
	// streak counts the callers in a row that have polled for themselves alone.
	streak int
}

// New starts driving engine, and owns it unless there is an error.
func New(engine Engine) (*Driver, error) {
	waiter, err := poll.NewWaiter()
	if err != nil {
		return nil, err
	}
	d := &Driver{waiter: waiter, engine: engine, handoff: make(chan struct{}, 1), stopping: make(chan struct{})}
	d.spin.core = spin.NewCore(yielding)
	d.relay.done = make(chan struct{}, 1)
	d.timerAt.Store(int64(cc.Never))
	go d.watchdog()
	go d.poller()
	d.kick()
	return d, nil
}

// Close closes the engine. Its connections must have finished.
func (d *Driver) Close() error {
	d.lock()
	defer d.mu.Unlock()
	d.q.Lock()
	d.closed = true
	err := d.waiter.Close()
	d.q.Unlock()
	close(d.stopping)
	d.stopped = true
	return errors.Join(err, d.engine.Close())
}

// Do calls f with the engine to itself, and then has
// the engine flushed. After Close it does nothing.
func (d *Driver) Do(f func()) {
	d.Inspect(f)
	d.kick()
}

// Inspect is Do for an f that leaves the engine nothing to do.
func (d *Driver) Inspect(f func()) {
	d.lock()
	defer d.mu.Unlock()
	if !d.stopped {
		f()
	}
}

// Poll has the engine receive and send once, on the calling goroutine, in case the token's
// holder is waiting for a core.
func (d *Driver) Poll() {
	d.Do(func() {
		d.wakePorts()
		d.engine.Receive(Now())
		heap.OrderIO()
		d.engine.Flush(Now())
	})
}

func (d *Driver) lock() {
	d.wanted.Add(1)
	d.mu.Lock()
	d.wanted.Add(-1)
}
