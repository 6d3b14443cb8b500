package driver

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// Callers that take longer than quickCaller each are better off on several cores. They are
	// then woken together for slowBatches.
	quickCaller = 3 * time.Microsecond
	slowBatches = 16
)

// A relay wakes a batch of callers one by one: each wakes the next, and the last the poller.
// Go runs a goroutine that is woken by one about to park on the same thread. Woken together,
// they would spread over all threads, which costs more than a quick caller does.
type relay struct {
	running atomic.Bool
	// done wakes the poller.
	done chan struct{}

	// mu guards these while it is running. Otherwise they are the token holder's.
	mu    sync.Mutex
	batch []chan struct{}
	next  int

	// skips belongs to the token's holder.
	skips int
}

// wakeCallers wakes the relay's batch, and reports whether those have had their turn to run.
// They take turns only if they are alone in having been woken.
func (d *Driver) wakeCallers(now cc.Time, alone bool) (ran bool) {
	r := &d.relay
	ran = alone && len(r.batch) > 1 && r.skips == 0
	if ran {
		r.next, d.relied = 0, true
		r.running.Store(true)
		d.ensureTimer(now) // a stale signal may be taken by a waiter of another driver
		r.pass(false)
		<-r.done
		if Now().Sub(now) > time.Duration(len(r.batch))*quickCaller {
			r.skips = slowBatches
		}
	} else {
		for _, ready := range r.batch {
			signal(ready)
		}
		r.skips = max(r.skips-1, 0)
	}
	clear(r.batch)
	r.batch = r.batch[:0]
	return ran
}

// pass wakes the next caller that is still waiting, or all of them.
func (r *relay) pass(all bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.running.Load() {
		return
	}
	for r.next < len(r.batch) {
		ready := r.batch[r.next]
		r.next++
		signal(ready)
		if len(ready) == 0 && !all {
			return
		}
	}
	r.running.Store(false)
	r.done <- struct{}{}
}
