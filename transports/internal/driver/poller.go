package driver

import (
	"runtime"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports"
)

// watchdog waits for traffic and for the timer. It runs no user code, so it is
// always there to notice that the poller is stuck.
func (d *Driver) watchdog() {
	for suspect := uint64(0); ; {
		descriptor, ok := d.waiter.Wait()
		if !ok {
			return
		}
		d.q.Lock()
		expired := cc.Time(d.timerAt.Load()) <= Now()
		if expired {
			d.timerAt.Store(int64(cc.Never))
		}
		if descriptor {
			d.armed.Store(false)
		}
		took := (descriptor || !d.taken.Load()) && d.demand()
		d.q.Unlock()
		if expired {
			d.relay.pass(true)
		}
		if took && !d.pollBriefly(descriptor) {
			d.handOff()
		}

		switch runs := d.runs.Load(); {
		case !expired || runs%2 == 0:
		case runs != suspect:
			suspect = runs
			d.q.Lock()
			now := Now()
			d.wakeBy(now, now.Add(secondLook))
			d.q.Unlock()
		default:
			if habit := d.habit.Load(); d.runs.CompareAndSwap(runs, runs+1) {
				blocked(habit)
				d.relay.wakeTogether() // the callers that the poller had gathered before that job
				d.handOff()
				go d.poller()
			}
		}
	}
}

// pollBriefly spares sparse traffic the switch to the poller. It runs no job itself, and so
// needs no timer. It reports whether it let go of the token.
func (d *Driver) pollBriefly(traffic bool) bool {
	if traffic && (d.serving.Load() > 0 || d.waiters.Load() == 0) {
		d.noteGap(Now())
	}
	const turns, events = 3, 4
	for i := 0; i < turns && (d.sparse || !traffic); i++ {
		now, _ := d.turn(true)
		if len(d.events)-d.next > events {
			break
		}
		for d.next < len(d.events) {
			if job := d.dispatch(); job != nil {
				d.launch(job)
			}
		}
		if d.letGo(now, true, 0) {
			return true
		}
	}
	return false
}

// dispatch takes the next event, and returns its job if it has one.
func (d *Driver) dispatch() transports.Job {
	e := d.events[d.next]
	d.events[d.next], d.streak = event{}, 0
	d.next++
	if e.ready != nil {
		channel.Signal(e.ready)
	}
	return e.job
}

// poller polls whenever it is handed the token, until it is replaced.
func (d *Driver) poller() {
	for {
		select {
		case <-d.stopping:
			return
		case <-d.handoff:
			if !d.pollForAll() {
				return
			}
		}
	}
}

// pollForAll polls until it has let go of the token, or has been replaced and
// returns false.
func (d *Driver) pollForAll() bool {
	d.spin.reset()
	for busy, turns := false, 0; ; {
		now, active := d.turn(d.next == len(d.events))
		d.putOff(now)
		if d.asked.Load() && d.asked.Swap(false) && d.letGo(now, false, 0) {
			return true
		}
		if !active {
			// Only traffic is a reason to expect more of it.
			if (!busy || !d.spin.wait(now, d.deadline)) && d.letGo(now, true, 0) {
				return true
			}
			continue
		}
		turns++
		if turns == settledAfter {
			d.sparse = false
			d.settle()
		}
		if !busy {
			busy, d.served = d.next < len(d.events) || d.deadline <= now || d.served, false
		}
		d.spin.progress(now)
		if d.next == len(d.events) {
			d.spin.movedBulk(now)
		}
		woken, ok := d.dispatchBatch(now)
		if !ok {
			return false
		}
		callers := len(d.relay.batch)
		lone := woken == 1 && d.serving.Load() == 0 && (callers == 0 || d.isLone())
		switch {
		case callers > 0 && d.wakeCallers(now, callers == woken && !lone):
		case lone && d.letGo(now, false, 1):
			return true // a lone caller does better polling for itself
		case woken > 0:
			// Letting them run before the next flush is what builds batches.
			d.yieldedAt.Store(int64(now))
			runtime.Gosched()
			d.yieldedAt.Store(0)
		}
	}
}

// After settledAfter busy turns, the poller is unlikely to park soon.
const settledAfter = 16

// batchSize is how many events are handed out between flushes. If all the calls of a
// connection travelled together, each end would idle while the other worked.
func (d *Driver) batchSize() int {
	const least, most = 4, 32
	if d.serving.Load() > 0 {
		return most
	}
	return min(max(int(d.waiters.Load()+1)/2, least), most)
}

// dispatchBatch hands out a batch of events, and returns how many of them may have made
// a goroutine runnable. It returns false if the poller was replaced meanwhile.
func (d *Driver) dispatchBatch(now cc.Time) (woken int, ok bool) {
	for end := min(len(d.events), d.next+d.batchSize()); d.next < end; {
		if e := &d.events[d.next]; e.job == nil && d.serving.Load() == 0 {
			d.relay.batch = append(d.relay.batch, e.ready)
			e.ready = nil
		}
		job := d.dispatch()
		if job == nil {
			woken++
			continue
		}
		habit := job.Habit()
		if !quick(habit) {
			woken++
			d.launch(job)
			continue
		}
		// The count goes odd before the timer is looked at, and the watchdog does
		// the reverse, so one of them sees the other.
		d.relied = true
		d.habit.Store(habit)
		runs := d.runs.Add(1)
		now = d.ensureTimer(now)
		job.Run()
		if !d.runs.CompareAndSwap(runs, runs+1) {
			return 0, false
		}
		start := now
		now = Now()
		ran(habit, now.Sub(start))
	}
	return woken, true
}
