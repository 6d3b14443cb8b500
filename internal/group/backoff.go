package group

import (
	"context"
	"math/rand/v2"
	"time"
)

// A backoff spaces out attempts at something that keeps failing.
type backoff struct{ least, most, last time.Duration }

// after returns the wait after an attempt whose success lasted so long. Each failure
// doubles it, and each steady spell of success halves it. Were it reset only by a success
// longer than itself, a run of bad luck would keep it at its most for good.
func (b *backoff) after(lasted time.Duration) time.Duration {
	steady := 4 * b.least
	b.last = min(max(2*b.last>>(max(lasted, 0)/steady), b.least), b.most)
	return b.last - rand.N(b.last/4)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
