package driver

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// The timer brings the watchdog when a job blocks the poller, or a caller leaves without
// arming. While either keeps coming back, the timer is pushed forward and never fires.
// On a virtual machine each push can cost 30 µs, and a firing several times that.
const (
	// tendAfter is how long the engine goes untended.
	tendAfter = 500 * time.Microsecond
	// tendBusy takes its place in a push. It is no more than a peer allows for an
	// acknowledgement that is held back.
	tendBusy = time.Millisecond
	// A timer is pushed when it has less than pushWithin left.
	pushWithin = 150 * time.Microsecond
	// secondLook is how long a job gets after the timer has found it running. The
	// watchdog, or whatever stopped both, may have been what kept it from the core.
	secondLook = 50 * time.Microsecond
)

func (d *Driver) timerLeft(now cc.Time) time.Duration { return cc.Time(d.timerAt.Load()).Sub(now) }

// tended reports whether the timer is set as tend would leave it.
func (d *Driver) tended(now cc.Time) bool {
	left := d.timerLeft(now)
	return left >= pushWithin && left <= tendBusy
}

// tend has the timer, under q, fire within tendBusy, and not at once.
func (d *Driver) tend(now cc.Time) {
	switch left := d.timerLeft(now); {
	case left > tendBusy:
		d.setTimer(now, now.Add(tendAfter))
	case left < pushWithin:
		d.setTimer(now, now.Add(tendBusy))
	}
}

// putOff keeps the timer from waking a thread while the token's holder is polling. It
// stops the timer unless that has been relied on since the last time.
func (d *Driver) putOff(now cc.Time) {
	if d.timerLeft(now) >= pushWithin {
		return
	}
	d.q.Lock()
	defer d.q.Unlock()
	if d.relied {
		d.tend(now)
	} else if !d.closed {
		d.timerAt.Store(int64(cc.Never))
		d.waiter.StopTimer()
	}
	d.relied = false
}

// wakeBy has the timer, under q, fire no later than at.
func (d *Driver) wakeBy(now, at cc.Time) {
	if at < cc.Time(d.timerAt.Load()) {
		d.setTimer(now, at)
	}
}

func (d *Driver) setTimer(now, at cc.Time) {
	if !d.closed {
		d.timerAt.Store(int64(at))
		d.waiter.SetTimer(at.Sub(now))
	}
}

// ensureTimer has the timer fire within tendBusy, unless it is put off. It returns the time.
func (d *Driver) ensureTimer(now cc.Time) cc.Time {
	if d.tended(now) {
		return now
	}
	now = Now()
	d.q.Lock()
	defer d.q.Unlock()
	d.tend(now)
	return now
}
