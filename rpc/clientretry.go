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
	life   context.Context
	retire context.CancelFunc
	// retryNow cuts a wait short, and starts the backoff afresh.
	retryNow chan struct{}
	backoff  backoff.ExponentialBackOff

	// The client's mu guards these. failure is nil unless the latest attempt failed,
	// and failedAttempt is when that began.
	failure       error
	failedAttempt time.Time
}

func newRetrier(ctx context.Context) *retrier {
	r := &retrier{retryNow: make(chan struct{}, 1), backoff: backoff.ExponentialBackOff{
		InitialInterval: leastBackoff, MaxInterval: mostBackoff, Multiplier: backoffFactor, RandomizationFactor: backoffJitter,
	}}
	r.life, r.retire = context.WithCancel(ctx)
	return r
}

// pause waits for usual, or for least after retryNow. It returns false if r is retired first.
func (r *retrier) pause(least, usual time.Duration) bool {
	began, timer := time.Now(), time.NewTimer(usual)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			return true
		case <-r.life.Done():
			return false
		case <-r.retryNow:
			r.backoff.Reset()
			timer.Reset(min(least, usual) - time.Since(began))
		}
	}
}
