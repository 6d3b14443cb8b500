package group

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

var startup = time.Now()

// now reads a clock that is cheaper than time.Now, and never 0.
func now() time.Duration { return time.Since(startup) + 1 }

// newBackoff returns waits that double from least to most, give or take a quarter.
func newBackoff(least, most time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: least, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.25}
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

// A broadcast wakes all who wait for something to happen. The lock of its owner guards it.
type broadcast struct{ c chan struct{} }

// next returns a channel that is closed at the next call of wake.
func (b *broadcast) next() <-chan struct{} {
	if b.c == nil {
		b.c = make(chan struct{})
	}
	return b.c
}

func (b *broadcast) wake() {
	if b.c != nil {
		close(b.c)
		b.c = nil
	}
}

// await unlocks mu until done returns true, which it asks after each wake. It fails if ctx ends first.
func (s *Sender) await(ctx context.Context, b *broadcast, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		woken := b.next()
		s.mu.Unlock()
		select {
		case <-woken:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return nil
}
