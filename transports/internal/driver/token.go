package driver

import (
	"runtime"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
)

// An event is a goroutine to wake or a job to run. Engines produce events under the
// driver's lock, and the token's holder dispatches them outside it.
type event struct {
	ready chan struct{}
	job   transports.Job
}

func (d *Driver) emit(e event) { d.produced = append(d.produced, e) }

// wake has l's port woken in the next turn, and reports whether it took the token for that.
func (d *Driver) wake(l *Link) (took bool) {
	if l.woken.Load() && d.taken.Load() && d.queued.Load() {
		return false
	}
	d.q.Lock()
	defer d.q.Unlock()
	d.enlist(l)
	return d.demand()
}

// wakeLater is wake, but leaves a free token to the next waiter or the timer.
func (d *Driver) wakeLater(l *Link) {
	d.q.Lock()
	defer d.q.Unlock()
	d.enlist(l)
	d.queued.Store(true)
	if !d.taken.Load() {
		d.tend(Now())
	}
}

func (d *Driver) enlist(l *Link) {
	if !l.woken.Swap(true) {
		d.woken = append(d.woken, l)
	}
}

// take takes the token if it is free.
func (d *Driver) take() bool {
	if d.taken.Load() {
		return false
	}
	d.q.Lock()
	defer d.q.Unlock()
	return !d.closed && !d.taken.Swap(true)
}

// kick makes sure that a turn follows, on another goroutine.
func (d *Driver) kick() {
	d.q.Lock()
	if d.demand() {
		d.handOff()
	}
	d.q.Unlock()
}

// demand asks, under q, for another turn, and takes the token if it is free.
func (d *Driver) demand() (took bool) {
	d.queued.Store(true)
	return !d.closed && !d.taken.Load() && !d.taken.Swap(true)
}

// handOff gives the token to the poller.
func (d *Driver) handOff() { d.handoff <- struct{}{} }

// wakePorts wakes, under mu, the ports that have asked for it. It reports whether a turn was
// asked for.
func (d *Driver) wakePorts() bool {
	if !d.queued.Load() {
		return false
	}
	d.q.Lock()
	defer d.q.Unlock()
	d.queued.Store(false)
	for i, l := range d.woken {
		l.woken.Store(false)
		l.port.Wake()
		d.woken[i] = nil
	}
	d.woken = d.woken[:0]
	return true
}

// turn flushes the engine and, with receive, polls it. It reports whether there
// was traffic or there is more to send.
func (d *Driver) turn(receive bool) (now cc.Time, active bool) {
	if d.wanted.Load() > 0 {
		runtime.Gosched() // or a spinning holder would win mu every time
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now = Now()
	active = d.wakePorts()
	if d.stopped {
		d.deadline = cc.Never
		return now, false
	}
	if receive && now.Sub(d.polledAt) > tendAfter {
		// After a sleep, the acknowledgement that a timer waits for may be here.
		active = d.engine.Receive(now) || active
		d.polledAt, receive = now, len(d.produced) == 0
	}
	d.deadline = d.engine.Deadline()
	if d.deadline <= now && (receive || len(d.produced) == 0) {
		heap.OrderIO()
		d.engine.Flush(now)
		d.prepared = false
		now, d.deadline = Now(), d.engine.Deadline()
	}
	if receive {
		d.polledAt = now
		if d.engine.Receive(now) {
			active, d.deadline = true, d.engine.Deadline()
		}
	}
	if len(d.produced) > 0 {
		heap.OrderIO()
		if d.next == len(d.events) {
			d.events, d.produced, d.next = d.produced, d.events[:0], 0
		} else {
			d.events = append(d.events, d.produced...)
			clear(d.produced)
			d.produced = d.produced[:0]
		}
	}
	d.prepared = d.prepared && !active
	return now, active || d.deadline <= now || d.next < len(d.events)
}

// letGo frees the token, unless there is more to do. The descriptors are armed
// if the holder is idle, or if anything might arrive for someone else; so many
// of the waiters are unhurried, or no longer waiting.
func (d *Driver) letGo(now cc.Time, idle bool, unhurried int32) bool {
	if d.next < len(d.events) || d.deadline <= now {
		return false
	}
	d.leftAt = now
	var interests []poll.Interest
	for prepared := false; ; prepared = true {
		d.q.Lock()
		// A waiter counts itself and then looks at the token, so one sees the other.
		d.taken.Store(false)
		arm := (!d.armed.Load() || !d.prepared) && (idle || d.sparse || d.waiters.Load() > unhurried || d.serving.Load() > 0)
		if d.queued.Load() || !arm || prepared {
			break
		}
		d.taken.Store(true)
		d.armed.Store(false) // the interests may have changed
		d.q.Unlock()
		interests = d.arm()
		// What completed before the engine was armed gives no notification.
		var active bool
		now, active = d.turn(true)
		if active {
			return false
		}
	}
	defer d.q.Unlock()
	switch {
	case d.closed:
	case d.queued.Load():
		d.taken.Store(true)
		return false
	case d.prepared && (d.armed.Load() || interests != nil && d.waiter.Arm(interests) == nil):
		d.watching = true
		d.armed.Store(true)
		d.wakeBy(now, d.deadline)
	default:
		d.relied = true
		d.tend(now)
	}
	return true
}

func (d *Driver) arm() []poll.Interest {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopped {
		return nil
	}
	d.prepared = true
	return d.engine.Arm()
}

// settle stops watching the descriptors, which makes each packet cheaper. It is for a holder
// of the token that is unlikely to park soon.
func (d *Driver) settle() {
	if !d.watching {
		return
	}
	d.q.Lock()
	defer d.q.Unlock()
	if !d.closed {
		d.waiter.Disarm()
	}
	d.watching = false
	d.armed.Store(false)
}
