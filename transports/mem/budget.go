package mem

import (
	"cmp"
	"container/list"
	"math/bits"
	"slices"
	"sync"
)

// A Budget bounds the bytes that its users hold together. It is safe for
// concurrent use. A nil Budget has no bound.
//
// Claims within a power of two of each other wait in one line, in order of asking,
// and the lines get equal shares of the bytes. So a crowd of huge claims does not
// hold up a small one, and small ones do not starve a huge one.
type Budget struct {
	mu                    sync.Mutex
	limit, used, returned int64
	// short is set by a refusal, until bytes come back and nobody waits.
	short      bool
	onShortage func()

	// lines has only those with a claim. clock is the turn of the last claim granted.
	lines []*line
	clock uint64
}

// A line has the waiting claims whose sizes have the same number of bits.
type line struct {
	class  int
	claims list.List
	// start is the clock when the line was formed or last served.
	start uint64
}

func (l *line) first() *Claim { return l.claims.Front().Value.(*Claim) }

// turn orders the lines, as in self-clocked fair queueing.
func (l *line) turn() uint64 { return l.start + uint64(l.first().size) }

// A Claim is a place in the queue for a budget.
type Claim struct {
	size    int64
	granted func()
	// line and place are set while it waits.
	line  *line
	place *list.Element
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// OnShortage has f called whenever TryTake fails or a claim has to wait. Call it
// before the budget is used. f must not block.
func (b *Budget) OnShortage(f func()) { b.onShortage = f }

// Used is the number of bytes taken. A nil Budget does not count them.
func (b *Budget) Used() int64 {
	if b == nil {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// Turnover returns how many bytes have ever been given back, and whether someone
// is waiting, or has been refused since the last were.
func (b *Budget) Turnover() (returned int64, short bool) {
	if b == nil {
		return 0, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.returned, b.short
}

// TryTake takes n bytes if they are free and nobody is waiting.
func (b *Budget) TryTake(n int64) bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	ok := len(b.lines) == 0 && b.fits(n)
	if ok {
		b.used += n
	} else {
		b.short = true
	}
	b.mu.Unlock()
	if !ok && b.onShortage != nil {
		b.onShortage()
	}
	return ok
}

// Wait queues for n bytes. When they have been taken, granted is called, possibly
// before Wait returns. It must not block.
func (b *Budget) Wait(n int64, granted func()) *Claim {
	claim := &Claim{size: n, granted: granted}
	if b == nil {
		granted()
		return claim
	}
	b.mu.Lock()
	b.join(claim)
	if short := b.grantAndUnlock(); short && b.onShortage != nil {
		b.onShortage()
	}
	return claim
}

// Cancel gives up a claim: its place if it is waiting, its bytes if it has been
// granted. In that case its function may be running, or about to. Cancelling it
// again does nothing.
func (b *Budget) Cancel(claim *Claim) {
	if b == nil {
		return
	}
	b.mu.Lock()
	if claim.line != nil {
		b.leave(claim)
	} else {
		b.used -= claim.size
	}
	claim.size = 0
	b.grantAndUnlock()
}

// Return gives back n bytes.
func (b *Budget) Return(n int64) {
	if b == nil {
		return
	}
	b.mu.Lock()
	b.used -= n
	b.returned += n
	b.grantAndUnlock()
}

// fits lets one claim that exceeds the whole budget go alone, not starve.
func (b *Budget) fits(n int64) bool { return b.used == 0 || n <= b.limit-b.used }

func (b *Budget) join(claim *Claim) {
	class := bits.Len64(uint64(claim.size))
	i := slices.IndexFunc(b.lines, func(l *line) bool { return l.class == class })
	if i < 0 {
		i, b.lines = len(b.lines), append(b.lines, &line{class: class, start: b.clock})
	}
	claim.line, claim.place = b.lines[i], b.lines[i].claims.PushBack(claim)
}

func (b *Budget) leave(claim *Claim) {
	l := claim.line
	if l.claims.Remove(claim.place); l.claims.Len() == 0 {
		b.lines = slices.DeleteFunc(b.lines, func(other *line) bool { return other == l })
	}
	if claim.line, claim.place = nil, nil; len(b.lines) == 0 {
		b.clock = 0
	}
}

// grantAndUnlock reports whether any claim is left waiting.
func (b *Budget) grantAndUnlock() (short bool) {
	var granted []*Claim
	for len(b.lines) > 0 {
		l := slices.MinFunc(b.lines, func(x, y *line) int { return cmp.Compare(x.turn(), y.turn()) })
		claim := l.first()
		if !b.fits(claim.size) {
			break
		}
		b.used += claim.size
		b.clock = max(b.clock, l.turn())
		l.start = b.clock
		b.leave(claim)
		granted = append(granted, claim)
	}
	short = len(b.lines) > 0
	b.short = short
	b.mu.Unlock()
	for _, claim := range granted {
		claim.granted()
	}
	return short
}
