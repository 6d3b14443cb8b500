package group

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// newBackoff returns waits that double from least to most, give or take a quarter.
func newBackoff(least, most time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: least, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.25}
}

// waitAfter returns the wait after an attempt whose success lasted so long. A steady spell starts
// the waits afresh. If that had to outlast the longest wait, bad luck could keep them long for good.
func waitAfter(b *backoff.ExponentialBackOff, lasted time.Duration) time.Duration {
	if lasted >= 4*b.InitialInterval {
		b.Reset()
	}
	return b.NextBackOff()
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

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
