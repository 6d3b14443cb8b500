package mem

import (
	"slices"
	"sync"
)

// A Budget bounds the bytes that its users hold together. It is safe for
// concurrent use. A nil Budget has no bound.
type Budget struct {
	mu          sync.Mutex
	limit, used int64
	waiting     []*Claim
}

// A Claim is a place in the queue for a budget.
type Claim struct {
	size    int64
	granted func()
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Used is the number of bytes taken. A nil Budget does not count them.
func (b *Budget) Used() int64 {
	if b == nil {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// TryTake takes n bytes if they are free and nobody is waiting.
func (b *Budget) TryTake(n int64) bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || !b.fits(n) {
		return false
	}
	b.used += n
	return true
}

// Wait queues for n bytes. When they have been taken, in order of asking,
// granted is called, possibly before Wait returns. It must not block.
func (b *Budget) Wait(n int64, granted func()) *Claim {
	claim := &Claim{n, granted}
	if b == nil {
		granted()
		return claim
	}
	b.mu.Lock()
	b.waiting = append(b.waiting, claim)
	b.grantAndUnlock()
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
	if i := slices.Index(b.waiting, claim); i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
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
	b.grantAndUnlock()
}

// fits lets one claim that exceeds the whole budget go alone, not starve.
func (b *Budget) fits(n int64) bool { return b.used == 0 || n <= b.limit-b.used }

func (b *Budget) grantAndUnlock() {
	var granted []*Claim
	for len(b.waiting) > 0 && b.fits(b.waiting[0].size) {
		b.used += b.waiting[0].size
		granted = append(granted, b.waiting[0])
		b.waiting[0], b.waiting = nil, b.waiting[1:]
	}
	b.mu.Unlock()
	for _, claim := range granted {
		claim.granted()
	}
}
