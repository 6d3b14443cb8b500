package observe

import (
	"context"
	"sync"
)

// An Outcome passes on the status with which a server ends a call. That is known only
// after the interceptors have returned, since the reply may yet be refused.
type Outcome struct {
	mu       sync.Mutex
	reported bool
	waiting  []func(error)
}

// OutcomeKey is the key of an *Outcome in a handler's context.
type OutcomeKey struct{}

// AtOutcome has f called with the error, or nil, that ends the call of a handler's
// context. It returns false if that has happened, or nobody will report it.
func AtOutcome(ctx context.Context, f func(error)) bool {
	o, ok := ctx.Value(OutcomeKey{}).(*Outcome)
	if !ok {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.reported {
		o.waiting = append(o.waiting, f)
	}
	return !o.reported
}

// Report calls the functions that wait. They read Stats, so a transport's handler must
// not call this for a call that has run.
func (o *Outcome) Report(err error) {
	o.mu.Lock()
	waiting := o.waiting
	o.reported, o.waiting = true, nil
	o.mu.Unlock()
	for _, f := range waiting {
		f(err)
	}
}
