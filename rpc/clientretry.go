package rpc

import (
	"context"
	"math/rand/v2"
	"time"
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
	backoff time.Duration

	// The client's mu guards these. failure is nil unless the latest attempt failed,
	// and failedAttempt is when that began.
	failure       error
	failedAttempt time.Time
}

func newRetrier() retrier { return retrier{hurry: make(chan struct{}, 1)} }

// nextBackoff returns the wait after one more failure.
func (r *retrier) nextBackoff() time.Duration {
	r.backoff = min(max(time.Duration(float64(r.backoff)*backoffFactor), leastBackoff), mostBackoff)
	return time.Duration(float64(r.backoff) * (1 + backoffJitter*(2*rand.Float64()-1)))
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
			r.backoff = 0
			timer.Reset(min(least, usual) - time.Since(began))
		}
	}
}
