// Package wheel is a timing wheel, after Carousel: it schedules many flows at a
// cost that does not depend on their number. Deadlines are kept exactly; slots
// only find them.
package wheel

import (
	"math/bits"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

const (
	slotShift = 14 // a slot spans 16 µs
	slots     = 512
)

// MaxRun is the most tasks in one Run. An engine receives between runs, and must take in
// more than it sends: otherwise thousands of flows resend while their acknowledgements
// overflow its socket, and never recover.
const MaxRun = 32

// Now is a deadline that has always passed.
const Now cc.Time = 0

// A Task is something that a wheel runs.
type Task interface {
	// Flush does what is due and returns the next deadline, or cc.Never.
	Flush(now cc.Time) cc.Time
}

// A Timer is a task's place on a wheel. Set Task before use.
type Timer struct {
	Task Task

	at    cc.Time
	ready bool
	// link points at the pointer to this timer in its slot's list, if it is in one.
	link **Timer
	next *Timer
}

// A Wheel is empty at its zero value, and must not be copied.
type Wheel struct {
	ready  ring.Queue[*Timer]
	passed []*Timer // for advance

	// slot[tick%slots] lists the timers of a tick from base on. Those beyond the
	// horizon wait in the last slot, and are placed anew when it comes up.
	slot     [slots]*Timer
	occupied [slots / 64]uint64 // may have stale bits
	base     int64
	waiting  int
	// earliest is no later than any waiting timer.
	earliest cc.Time
}

// Wake has t's task run at the given time, unless it is due sooner.
func (w *Wheel) Wake(t *Timer, at cc.Time) {
	if t.ready || at == cc.Never || t.link != nil && t.at <= at {
		return
	}
	w.unlink(t)
	if int64(at>>slotShift) < w.base || at == Now {
		t.ready = true
		w.ready.Push(t)
		return
	}
	tick := min(int64(at>>slotShift), w.base+slots-1)
	head := &w.slot[tick%slots]
	t.at, t.link, t.next = at, head, *head
	if t.next != nil {
		t.next.link = &t.next
	}
	*head = t
	w.occupied[tick%slots/64] |= 1 << (tick % 64)
	if due := t.dueIn(tick); w.waiting == 0 || due < w.earliest {
		w.earliest = due
	}
	w.waiting++
}

// Deadline is when to call Run next. It may be early, never late.
func (w *Wheel) Deadline() cc.Time {
	switch {
	case w.ready.Len() > 0:
		return Now
	case w.waiting == 0:
		return cc.Never
	}
	return w.earliest
}

// Run runs the first MaxRun tasks that are due, once each. The rest keep their order.
func (w *Wheel) Run(now cc.Time) {
	if w.waiting > 0 && now >= w.earliest {
		w.advance(now)
	} else if w.waiting == 0 {
		w.base = int64(now >> slotShift)
	}
	for range min(w.ready.Len(), MaxRun) {
		t := w.ready.Pop()
		t.ready = false
		w.Wake(t, t.Task.Flush(now))
	}
}

// advance moves the timers that are due to the ready list.
func (w *Wheel) advance(now cc.Time) {
	last := int64(now >> slotShift)
	passed := w.passed
	for tick, ok := w.first(); ok && tick <= last; tick, ok = w.first() {
		for t := w.slot[tick%slots]; t != nil; t = w.slot[tick%slots] {
			w.unlink(t)
			passed = append(passed, t)
		}
	}
	w.base = last
	for _, t := range passed {
		if t.at <= now {
			t.at = Now
		}
		w.Wake(t, t.at)
	}
	clear(passed)
	w.passed = passed[:0]

	w.earliest = cc.Never
	if tick, ok := w.first(); ok {
		for t := w.slot[tick%slots]; t != nil; t = t.next {
			w.earliest = min(w.earliest, t.dueIn(tick))
		}
	}
}

// first returns the earliest tick that has a timer.
func (w *Wheel) first() (int64, bool) {
	for tick := w.base; w.waiting > 0 && tick < w.base+slots; {
		word := &w.occupied[tick%slots/64]
		rest := *word >> (tick % 64)
		if rest == 0 {
			tick += 64 - tick%64
			continue
		}
		tick += int64(bits.TrailingZeros64(rest))
		if w.slot[tick%slots] != nil {
			return tick, true
		}
		*word &^= 1 << (tick % 64)
	}
	return 0, false
}

// dueIn is when a timer in the slot of this tick needs looking at.
func (t *Timer) dueIn(tick int64) cc.Time { return min(t.at, cc.Time(tick+1)<<slotShift-1) }

func (w *Wheel) unlink(t *Timer) {
	if t.link == nil {
		return
	}
	*t.link = t.next
	if t.next != nil {
		t.next.link = t.link
	}
	t.link, t.next = nil, nil
	w.waiting--
}
