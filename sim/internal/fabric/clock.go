package fabric

import (
	"container/heap"
	"math/bits"

	"github.com/verbatim-rpc/verbatim/cc"
)

// horizon is how many nanoseconds ahead the calendar reaches: beyond the delay of
// any link inside a data centre.
const horizon = 1 << 13

// An Event is something that happens at a time.
type Event interface{ Fire() }

// Func makes an Event of a function.
type Func func()

// Fire calls f.
func (f Func) Fire() { f() }

// A Clock fires events in order of time, and those of one time in the order that
// they were scheduled. Nearly all are due within microseconds, so a calendar with
// a list for each nanosecond takes them at a cost that does not depend on their
// number. The rest wait in a heap.
type Clock struct {
	now cc.Time

	days     [horizon][]Event
	occupied [horizon / 64]uint64
	// near counts the days that have events, and spare keeps the memory of those that had.
	near  int
	spare [][]Event
	// warmth keeps the loads of warm from being optimised away.
	warmth int

	far      farEvents
	farCount uint64
}

// Now is the virtual time.
func (c *Clock) Now() cc.Time { return c.now }

// At has e fired at the given time, or now if that has passed.
func (c *Clock) At(at cc.Time, e Event) {
	at = max(at, c.now)
	if at-c.now >= horizon {
		c.farCount++
		heap.Push(&c.far, farEvent{at, c.farCount, e})
		return
	}
	slot := uint64(at) % horizon
	day := &c.days[slot]
	if *day == nil {
		c.near++
		c.occupied[slot/64] |= 1 << (slot % 64)
		if last := len(c.spare) - 1; last >= 0 {
			*day, c.spare = c.spare[last], c.spare[:last]
		}
	}
	*day = append(*day, e)
}

// RunUntil fires the events up to and at end, and leaves the clock there.
func (c *Clock) RunUntil(end cc.Time) {
	for {
		at := c.nextDay()
		// Of two at one time, the far one was scheduled first.
		if len(c.far) > 0 && c.far[0].at <= min(at, end) {
			e := heap.Pop(&c.far).(farEvent)
			c.now = e.at
			e.event.Fire()
			continue
		}
		if at > end || at == cc.Never {
			c.now = max(c.now, end)
			return
		}
		c.now = at
		slot := uint64(at) % horizon
		day := &c.days[slot]
		c.warmth += warm(*day)
		for i := 0; i < len(*day); i++ { //nolint:intrange // they may add to it
			(*day)[i].Fire()
		}
		*day, c.spare = nil, append(c.spare, (*day)[:0])
		c.near--
		c.occupied[slot/64] &^= 1 << (slot % 64)
	}
}

// nextDay is the time of the calendar's first event.
func (c *Clock) nextDay() cc.Time {
	if c.near == 0 {
		return cc.Never
	}
	for at := uint64(c.now); ; at += 64 - at%64 {
		if rest := c.occupied[at%horizon/64] >> (at % 64); rest != 0 {
			return cc.Time(at) + cc.Time(bits.TrailingZeros64(rest))
		}
	}
}

type farEvent struct {
	at    cc.Time
	order uint64
	event Event
}

type farEvents []farEvent

func (f farEvents) Len() int      { return len(f) }
func (f farEvents) Swap(i, j int) { f[i], f[j] = f[j], f[i] }
func (f *farEvents) Push(e any)   { *f = append(*f, e.(farEvent)) }

func (f farEvents) Less(i, j int) bool {
	return f[i].at < f[j].at || f[i].at == f[j].at && f[i].order < f[j].order
}

func (f *farEvents) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}
