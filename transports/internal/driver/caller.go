package driver

import (
	"math"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/channel"
)

// flush has l flushed, at once if nobody is polling.
func (d *Driver) flush(l *Link) {
	if !d.wake(l) {
		return
	}
	now, _ := d.turn(false)
	if d.serving.Load() == 0 {
		d.noteGap(now)
	}
	if !d.letGo(now, false, 0) {
		d.handOff()
	}
}

// wait implements transports.Poller.Wait.
func (d *Driver) wait(l *Link, ready chan struct{}, cancel <-chan struct{}, flush bool) bool {
	d.waiters.Add(1)
	defer d.waiters.Add(-1)
	if flush && d.wake(l) || len(ready) == 0 && d.take() {
		signalled, free := d.pollForSelf(ready, cancel)
		if !free {
			d.handOff()
		}
		if signalled {
			return true
		}
	}
	if cancel == nil || len(ready) > 0 {
		<-ready
	} else {
		select {
		case <-ready:
		case <-cancel:
			return false
		}
	}
	if d.relay.running.Load() {
		d.relay.pass(false)
	}
	return true
}

// pollForSelf polls while all that arrives is for ready. It reports whether something did,
// and whether it let go of the token; if not, the poller must have it. A caller never
// runs a job, since it could not be replaced.
func (d *Driver) pollForSelf(ready chan struct{}, cancel <-chan struct{}) (signalled, free bool) {
	d.spin.reset()
	for first := true; ; first = false {
		now, active := d.turn(true)
		if first {
			d.noteGap(now)
			if !d.sparse {
				d.settle()
			}
		}
		for ; d.next < len(d.events); d.next++ {
			if d.events[d.next].ready != ready {
				return signalled, false
			}
			d.events[d.next].ready, signalled = nil, true
		}
		d.putOff(now)
		if active {
			d.spin.progress(now)
		}
		switch {
		case signalled || len(ready) > 0 || channel.Closed(cancel):
			if d.deadline <= now || d.queued.Load() {
				now, _ = d.turn(false)
			}
			return signalled, d.letGo(now, false, d.unhurried())
		case !active && (d.sparse || !d.spin.wait(now, d.deadline)) && d.letGo(now, true, 0):
			return false, true
		}
	}
}

// unhurried is how many waiters need no arming, when a caller that has polled for itself leaves.
// After a streak of calls it is likely to be back at once, and otherwise the timer comes.
func (d *Driver) unhurried() int32 {
	const long = 16
	if d.streak < long {
		d.streak++
		return 1
	}
	return math.MaxInt32
}

// noteGap is for one who has taken the token to start something new.
func (d *Driver) noteGap(now cc.Time) { d.sparse = now.Sub(d.leftAt) > nearMiss }
