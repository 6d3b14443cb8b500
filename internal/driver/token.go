package driver

import (
	"runtime"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports"
)

// An op is work for the token's holder.
type op struct {
	conn    *Conn
	out     *transports.Outgoing
	kind    opKind
	receipt transports.Receipt
}

type opKind uint8

const (
	opSend opKind = iota
	opRelease
	opReset
	opResume
)

// submit queues o, and reports whether it took the token to carry it out.
func (d *Driver) submit(o op) (took bool) {
	d.q.Lock()
	closed := d.closed
	if !closed {
		d.ops = append(d.ops, o)
		took = d.demand()
	}
	d.q.Unlock()
	if closed && o.out != nil {
		o.out.Notify.Sent(o.conn.cause)
	}
	return took
}

// submitLazily queues o to be carried out within tendBusy.
func (d *Driver) submitLazily(o op) {
	d.q.Lock()
	defer d.q.Unlock()
	if d.closed {
		return
	}
	d.ops = append(d.ops, o)
	d.markQueued()
	if !d.taken && d.armed {
		now := Now()
		d.wakeBy(now, now.Add(tendAfter))
	}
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
	d.urgent = true
	d.markQueued()
	took = !d.taken && !d.closed
	d.taken = true
	return took
}

// markQueued looks first, since an atomic store costs as much as a lock.
func (d *Driver) markQueued() {
	if !d.queued.Load() {
		d.queued.Store(true)
	}
}

// handOff gives the token to the pump.
func (d *Driver) handOff() { d.baton <- struct{}{} }

// applyOps carries out the queued work under mu, and reports whether there was any.
func (d *Driver) applyOps() (applied bool) {
	if !d.queued.Load() {
		return false
	}
	d.q.Lock()
	d.ops, d.applying = d.applying, d.ops
	applied = d.urgent || len(d.applying) > 0
	d.urgent = false
	d.queued.Store(false)
	d.q.Unlock()
	for i := range d.applying {
		switch o := &d.applying[i]; o.kind {
		case opSend:
			o.conn.mux.Send(o.out)
		case opRelease:
			o.conn.mux.Release(o.receipt)
		case opReset:
			o.conn.mux.Reset(o.receipt.Stream)
		case opResume:
			o.conn.mux.Resume()
		}
	}
	clear(d.applying)
	d.applying = d.applying[:0]
	return applied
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
	active = d.applyOps()
	if d.stopped {
		d.deadline = cc.Never
		return now, false
	}
	if receive && now.Sub(d.polledAt) > tendAfter {
		// After a sleep, the acknowledgement that a timer waits for may be here.
		active = d.engine.Receive(now) || active
		d.polledAt, receive = now, len(d.produced) == 0
	}
	if d.deadline = d.engine.Deadline(); d.deadline <= now && (receive || len(d.produced) == 0) {
		orderIO()
		d.engine.Flush(now)
		now, d.deadline = Now(), d.engine.Deadline()
	}
	if receive {
		d.polledAt = now
		if d.engine.Receive(now) {
			active, d.deadline = true, d.engine.Deadline()
		}
	}
	if len(d.produced) > 0 {
		if orderIO(); d.next == len(d.events) {
			d.events, d.produced, d.next = d.produced, d.events[:0], 0
		} else {
			d.events = append(d.events, d.produced...)
			clear(d.produced)
			d.produced = d.produced[:0]
		}
	}
	return now, active || d.deadline <= now || d.next < len(d.events)
}

// letGo frees the token, unless there is more to do. The descriptors are armed
// if the holder is idle, or if anything might arrive for someone else; woken is
// how many of the waiters are no longer waiting.
func (d *Driver) letGo(now cc.Time, idle bool, woken int32) bool {
	if d.next < len(d.events) || d.deadline <= now {
		return false
	}
	var interests []poll.Interest
	for prepared := false; ; prepared = true {
		d.q.Lock()
		arm := !d.armed && (idle || d.waiters.Load() > woken || d.serving.Load() > 0)
		if d.urgent || !arm || prepared {
			break
		}
		d.q.Unlock()
		d.mu.Lock()
		if !d.stopped {
			interests = d.engine.Arm()
		}
		d.mu.Unlock()
		// What completed before the engine was armed gives no notification.
		var active bool
		if now, active = d.turn(true); active {
			return false
		}
	}
	defer d.q.Unlock()
	if d.closed {
		return true
	}
	if d.urgent {
		return false
	}
	d.taken = false
	if interests != nil && d.waiter.Arm(interests) == nil {
		d.armed = true
	}
	switch {
	case !d.armed:
		d.relied = true
		d.tend(now)
	case len(d.ops) > 0:
		d.wakeBy(now, min(d.deadline, now.Add(tendAfter)))
	default:
		d.wakeBy(now, d.deadline)
	}
	return true
}

// disarm is called under q, with the token.
func (d *Driver) disarm() {
	d.waiter.Disarm()
	d.armed = false
}
