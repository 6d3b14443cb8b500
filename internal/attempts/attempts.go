// Package attempts keeps the answer to "did this call run?" true when interceptors try a
// call several times.
package attempts

import (
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/status"
)

// A verdict is an error that knows whether its call may have run. The outermost counts.
type verdict interface{ MayHaveRun() bool }

// NoneRan reports whether err is that of a call which surely did not run. Of joined
// errors, each must be.
func NoneRan(err error) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk of the chain
	case verdict:
		return !err.MayHaveRun()
	case interface{ Unwrap() error }:
		return NoneRan(err.Unwrap())
	case interface{ Unwrap() []error }:
		joined := err.Unwrap()
		return len(joined) > 0 && !slices.ContainsFunc(joined, func(err error) bool { return !NoneRan(err) })
	}
	return false
}

// A Counter counts the attempts at one call that are running or may have run.
type Counter struct{ n atomic.Int32 }

// Begin is called before an attempt.
func (c *Counter) Begin() { c.n.Add(1) }

// End takes the outcome of an attempt, and returns it judged.
func (c *Counter) End(err error) error {
	if NoneRan(err) {
		c.n.Add(-1)
	}
	return c.Judge(err)
}

// Stream returns End for a streaming attempt, which is given each of its errors. A server's
// refusal comes only after the stream has opened.
func (c *Counter) Stream() (judge func(error) error) {
	var refused atomic.Bool
	return func(err error) error {
		if NoneRan(err) && !refused.Swap(true) {
			return c.End(err)
		}
		return c.Judge(err)
	}
}

// Judge returns err, without a claim that the call did not run if any attempt may have.
func (c *Counter) Judge(err error) error {
	if c.n.Load() > 0 && NoneRan(err) {
		return &mayHaveRun{err}
	}
	return err
}

type mayHaveRun struct{ error }

func (e *mayHaveRun) MayHaveRun() bool           { return true }
func (e *mayHaveRun) GRPCStatus() *status.Status { return status.Convert(e.error) }
func (e *mayHaveRun) Unwrap() error              { return e.error }
