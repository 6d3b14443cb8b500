package conntest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A Sending is a message that was given to Send.
type Sending struct {
	transports.Outgoing
	t    testing.TB
	told atomic.Int32
	done chan struct{}
	err  error
}

// Put sends a body without a header.
func (e *End) Put(stream transports.StreamID, flags transports.Flags, body ...[]byte) *Sending {
	return e.Post(transports.Outgoing{Stream: stream, Flags: flags, Body: body})
}

// Post sends out, with a notifier that checks how often it is told.
func (e *End) Post(out transports.Outgoing) *Sending {
	s := &Sending{Outgoing: out, t: e.t, done: make(chan struct{})}
	s.Notify = s
	e.Send(&s.Outgoing)
	return s
}

// BeforeClose requires that the messages are notified before OnClose is called.
// That is not promised of one whose Send races with the connection's end.
func (e *End) BeforeClose(sends ...*Sending) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sends = append(e.sends, sends...)
}

// Sent implements transports.Notifier.
func (s *Sending) Sent(err error) {
	if s.told.Add(1) > 1 {
		s.t.Errorf("a message on stream %d was notified again, with %v", s.Stream, err)
		return
	}
	s.err = err
	close(s.done)
}

// Done reports whether the notifier has been told.
func (s *Sending) Done() bool { return s.told.Load() > 0 }

// Outcome waits for what the notifier is told.
func (s *Sending) Outcome() error {
	s.t.Helper()
	select {
	case <-s.done:
	case <-time.After(Patience):
		s.t.Fatalf("a message on stream %d was not notified in %v", s.Stream, Patience)
	}
	return s.err
}
