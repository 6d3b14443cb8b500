package fabric

import (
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

// A calendar has a list of events for each nanosecond up to the horizon. Nearly all events are due
// within microseconds, and it takes them at a cost that does not depend on their number.
type calendar struct {
	// Lists are rings of entries, which are numbered from 1. last has each one's newest.
	last     [horizon]int32
	occupied [horizon / 64]uint64
	entries  []entry
	free     int32
	// near counts the lists that have events.
	near int
	// Mail was scheduled before anything else that is near.
	sortedMail
}

// A clock fires events in order of time, and those of one time in the order that they were
// scheduled. Those beyond its calendar wait in a heap.
type clock struct {
	now cc.Time
	*calendar
	far      farEvents
	farCount uint64
}

type entry struct {
	event Event
	next  int32
}

// Now is the virtual time.
func (c *clock) Now() cc.Time { return c.now }

// schedule has e fired at a time that has not passed.
func (c *clock) schedule(at cc.Time, e Event) {
	if at-c.now >= horizon {
		c.farCount++
		c.far.push(farEvent{at, c.farCount, e})
		return
	}
	if c.free == 0 {
		c.grow()
	}
	i, slot := c.free, uint64(at)%horizon
	added := &c.entries[i]
	c.free, added.event = added.next, e
	if last := c.last[slot]; last != 0 {
		added.next, c.entries[last].next = c.entries[last].next, i
	} else {
		added.next = i
		c.near++
		c.occupied[slot/64] |= 1 << (slot % 64)
	}
	c.last[slot] = i
}

func (c *calendar) grow() {
	if c.entries == nil {
		c.entries = make([]entry, 1, 64)
	}
	c.free, c.entries = int32(len(c.entries)), append(c.entries, entry{})
}

// runUntil fires the events up to and at end, and leaves the clock there.
func (c *clock) runUntil(end cc.Time) {
	for {
		at := min(c.nextNear(), c.nextMail())
		// Of two at one time, the far one was scheduled first.
		if len(c.far) > 0 && c.far[0].at <= min(at, end) {
			e := c.far.pop()
			c.now = e.at
			e.event.Fire()
			continue
		}
		if at > end {
			c.now = max(c.now, end)
			return
		}
		c.now = at
		for c.nextMail() == at {
			c.takeMail().Fire()
		}
		for slot := uint64(at) % horizon; c.last[slot] != 0; {
			last := &c.entries[c.last[slot]]
			i := last.next
			first := &c.entries[i]
			if first == last {
				c.last[slot] = 0
				c.near--
				c.occupied[slot/64] &^= 1 << (slot % 64)
			}
			last.next = first.next
			first.next, c.free = c.free, i
			first.event.Fire()
		}
	}
}

func (c *clock) nextNear() cc.Time {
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

func (e *farEvent) before(other *farEvent) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// farEvents is a binary heap. That of container/heap would allocate for each event.
type farEvents []farEvent

func (f *farEvents) push(e farEvent) {
	h := append(*f, e)
	i := len(h) - 1
	for ; i > 0 && e.before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *f = e, h
}

func (f *farEvents) pop() farEvent {
	h := *f
	first, moved, n := h[0], h[len(h)-1], len(h)-1
	i := 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1].before(&h[child]) {
			child++
		}
		if moved.before(&h[child]) {
			break
		}
		h[i] = h[child]
	}
	h[i] = moved
	h[n], *f = farEvent{}, h[:n]
	return first
}
