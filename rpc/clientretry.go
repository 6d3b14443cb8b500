package rpc

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// The wait after a failure grows by backoffFactor from leastBackoff to
// mostBackoff. Jitter keeps the clients of a server from returning together.
const (
	leastBackoff  = 50 * time.Millisecond
	mostBackoff   = 5 * time.Second
	backoffFactor = 1.6
	backoffJitter = 0.2
)

// A retrier paces a Client's attempts at one thing: to look a name up, or to
// connect to an address.
type retrier struct {
	// hurry cuts a wait short, and starts the backoff afresh.
	hurry   chan struct{}
	backoff backoff.ExponentialBackOff

	// The client's mu guards these. failure is nil unless the latest attempt failed,
	// and failedAttempt is when that began.
	failure       error
	failedAttempt time.Time
}

func newRetrier() retrier {
	return retrier{hurry: make(chan struct{}, 1), backoff: backoff.ExponentialBackOff{
		InitialInterval: leastBackoff, MaxInterval: mostBackoff, Multiplier: backoffFactor, RandomizationFactor: backoffJitter,
	}}
}

// pause waits for usual, or for least if it is hurried. It returns false if ctx
// ends first.
func (r *retrier) pause(ctx context.Context, least, usual time.Duration) bool {
	began, timer := time.Now(), time.NewTimer(usual)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			return true
		case <-ctx.Done():
			return false
		case <-r.hurry:
			r.backoff.Reset()
			timer.Reset(min(least, usual) - time.Since(began))
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
