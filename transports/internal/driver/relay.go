package driver

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/channel"
)

const (
	// Callers that take longer than quickCaller each are better off on several cores. They are
	// then woken together for slowBatches.
	quickCaller = 3 * time.Microsecond
	slowBatches = 16
	// wakeThread is what the runtime may spend on waking an idle thread meanwhile.
	wakeThread = 10 * time.Microsecond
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

	// These belong to the token's holder. last has been woken by itself, repeats times in a row.
	skips, repeats int
	last           chan struct{}
	// slow says that the last relay was. One alone may be due to an interrupt.
	slow bool
}

// isLone reports whether a batch's one caller is the only one that has been making calls.
func (d *Driver) isLone() bool {
	const enough = 4
	r := &d.relay
	r.repeats++
	if r.last != r.batch[0] {
		r.last, r.repeats = r.batch[0], 0
	}
	return d.sparse || d.waiters.Load() <= 1 || r.repeats >= enough
}

// wakeCallers wakes the relay's batch, and reports whether those have had their turn to run.
// They take turns only if they are alone in having been woken.
func (d *Driver) wakeCallers(now cc.Time, alone bool) (ran bool) {
	r := &d.relay
	ran = alone && r.skips == 0
	if ran {
		r.next, d.relied = 0, true
		r.running.Store(true)
		d.ensureTimer(now) // a stale signal may be taken by a waiter of another driver
		r.pass(false)
		<-r.done
		slow := Now().Sub(now) > wakeThread+time.Duration(len(r.batch))*quickCaller
		if slow && r.slow {
			r.skips = slowBatches
		}
		r.slow = slow
		r.empty()
	} else {
		r.wakeTogether()
		r.skips = max(r.skips-1, 0)
	}
	return ran
}

// wakeTogether wakes the whole batch at once. It is for the token's holder.
func (r *relay) wakeTogether() {
	for _, ready := range r.batch {
		channel.Signal(ready)
	}
	r.empty()
}

func (r *relay) empty() {
	clear(r.batch)
	r.batch = r.batch[:0]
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
		channel.Signal(ready)
		if len(ready) == 0 && !all {
			return
		}
	}
	r.running.Store(false)
	r.done <- struct{}{}
}
