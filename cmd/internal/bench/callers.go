package bench

import (
	"context"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spin"
)

// callContext is the context of one call.
func (w *Workload) callContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if w.Deadline {
		return context.WithTimeout(ctx, callLimit)
	}
	return ctx, func() {}
}

// A schedule is an open loop: rate calls a second are due for length, and are dealt
// to the callers in turn.
type schedule struct {
	start, length time.Duration
	rate, callers int
}

// follow sleeps until each call is due, and makes overdue ones at once. A latency
// includes the wait for the caller's earlier calls. It leaves out how late the timer
// was, which is up to a millisecond, and less in a process that spins.
func (s *schedule) follow(r *recorder, call func() error) {
	var free time.Duration // when the last call would have ended, with a punctual timer
	for n := r.caller; ; n += s.callers {
		due := time.Duration(float64(n) / float64(s.rate) * float64(time.Second))
		if due >= s.length || n > 0 && r.done() {
			return
		}
		time.Sleep(s.start + due - spin.Now())
		began := spin.Now()
		err := call()
		free = max(free, due) + spin.Now() - began
		r.add(free-due, err)
	}
}

// A receiver takes one message from a stream, and checks it.
type receiver func() error

// streams keeps a connection's streams open from the warm-up to the measurement, which
// thus starts with grown windows and with no cancelled stream's messages in its way.
// They end with the connection.
type streams struct {
	// byCaller holds a receiver for each caller's number.
	byCaller sync.Map
}

// count counts the messages of one stream, at least one, without reading the clock.
func (s *streams) count(r *recorder, open func() (receiver, error)) {
	receive, err := s.of(r.caller, open)
	if err != nil {
		r.add(0, err)
		return
	}
	for r.calls == 0 || !r.done() {
		if err := receive(); err != nil {
			r.add(0, err)
			return
		}
		r.calls++
	}
}

func (s *streams) of(caller int, open func() (receiver, error)) (receiver, error) {
	if kept, ok := s.byCaller.Load(caller); ok {
		return kept.(receiver), nil
	}
	receive, err := open()
	if err == nil {
		s.byCaller.Store(caller, receive)
	}
	return receive, err
}
