package group

import (
	"context"
	"math/rand/v2"
	"time"
)

// A backoff spaces out attempts at something that keeps failing.
type backoff struct{ least, most, last time.Duration }

// after returns the wait after an attempt whose success lasted so long.
func (b *backoff) after(lasted time.Duration) time.Duration {
	if lasted > b.last {
		b.last = 0
	}
	b.last = min(max(2*b.last, b.least), b.most)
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
