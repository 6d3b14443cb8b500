package core

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
)

// A Stream is one call. One goroutine may send on it while another receives. The exported
// fields are set before it is opened or accepted.
type Stream struct {
	// Borrow has messages delivered in pool buffers. Into offers memory for the body of a
	// large reply, which may be written to until Close returns.
	Borrow bool
	Into   []byte
	// Placer, if it is set, is asked first where each large body is to land.
	Placer Placer
	// Timeout is what a client's call has left as it starts, or 0 if it has no deadline.
	Timeout time.Duration

	// Handler serves a server's stream. If it is Unary, it finds its only message in Request.
	Handler Handler
	Unary   bool
	Request Received
	// KeepsRequest says that a handler which is not Unary holds its one message until it
	// returns. Extra is what else it holds until then.
	KeepsRequest bool
	Extra        int
	// Series says that a stream which KeepsRequest has one request after another.
	Series bool

	// ready wakes the receiver, and room the sender. They and inbox outlast a reuse.
	ready, room chan struct{}
	inbox       ring.Queue[delivery]
	// done says that the connection will not touch a client's stream again.
	done atomic.Bool
	pace pace
	// reserves belongs to the handler, and says that it has a reservation to release.
	reserves    bool
	reservation reservation

	streamState
}

// streamState is guarded by the connection's lock.
type streamState struct {
	conn *Conn
	id   streamID
	// err says why nothing more can be sent, or be received beyond the inbox.
	err error
	// listed says that it is in Conn.streams, and peerEnded that the peer's last message has come.
	listed, peerEnded bool
	// pinned says that a device may still be using memory of the caller's.
	pinned bool
	// answered, if not nil, is closed when the server has said anything, with this header.
	answered    chan struct{}
	wasAnswered bool
	header      []byte
	// onEnd and watched are set by OnEnd.
	onEnd   func()
	watched bool

	listener
	outbound
	inbound
	serving
	timing
}

// Recycle readies a stream that has been closed or freed for another call.
func (s *Stream) Recycle() {
	s.Borrow, s.Into, s.Unary, s.Request, s.KeepsRequest, s.Extra = false, nil, false, Received{}, false, 0
	queue, sending := s.queue, s.sending
	s.streamState = streamState{}
	s.queue, s.sending = queue, sending
}

// Open starts a client's stream with m, which must not refer to the caller's memory.
func (c *Conn) Open(s *Stream, m *Message) error {
	s.answered = make(chan struct{})
	c.mu.Lock()
	err := c.open(s, m, flagOpen)
	s.current = nil
	if c.release() {
		c.link.Flush()
	}
	return err
}

// Call starts a client's stream whose only message is m, and receives the first answer. The
// memory of m is in use until Close, which must follow.
func (c *Conn) Call(ctx context.Context, s *Stream, m *Message, r *Received) error {
	s.Unary = true
	c.mu.Lock()
	if err := c.open(s, m, flagOpen|flagEnd); err != nil {
		c.mu.Unlock()
		return err
	}
	s.waiting = true
	cancel := c.firstCancel(ctx, s)
	if c.link.Wait(s.ready, cancel, c.release()) && s.done.Load() && s.inbox.Len() == 1 {
		s.take(r)
		return nil
	}
	return s.Recv(r, ctx.Done())
}

func (c *Conn) open(s *Stream, m *Message, flags frameFlags) error {
	s.conn, s.err = c, c.refusal
	s.done.Store(s.err != nil)
	if s.err != nil {
		m.Free()
		return s.err
	}
	if s.ready == nil {
		s.ready = make(chan struct{}, 1)
	}
	c.lastID++
	s.id, s.listed = c.lastID, true
	c.streams.Put(s.id, s)
	if s.Clock != nil || c.watch != nil {
		flags |= c.timeCall(s)
	}
	c.push(s, m, flags)
	return nil
}

// Recv waits for the next message. After the peer's last, it returns io.EOF.
func (s *Stream) Recv(r *Received, cancel <-chan struct{}) error {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	for {
		switch {
		case s.inbox.Len() > 0 && s.inbox.At(0).arrival == nil:
			s.waiting = false
			c.read(s, s.inbox.At(0))
			s.take(r)
			return nil
		case s.peerEnded && s.inbox.Len() == 0:
			return io.EOF
		case s.err != nil && s.inbox.Len() == 0:
			return s.err
		}
		s.waiting = true
		c.consider(s)
		if !c.wait(s.ready, cancel) {
			s.waiting = false
			return ErrCancelled
		}
	}
}

// take moves the head of the inbox to r.
func (s *Stream) take(r *Received) {
	d := s.inbox.At(0)
	r.Header, r.Body, r.Buffer, r.End = d.Header, d.Body, d.Buffer, d.End
	d.Header, d.Body, d.Buffer = nil, nil, nil
	s.inbox.Skip()
}

// Header waits until the server has said anything, and returns nil if the stream ends first. It
// returns the header that was sent apart or that ended the stream, and otherwise an empty one.
// After Call it is for when Close has returned, and may know only of a header that was sent apart.
func (s *Stream) Header() []byte {
	if s.answered != nil {
		<-s.answered
	}
	return s.header
}

func (s *Stream) answer(header []byte) {
	if s.wasAnswered {
		return
	}
	s.header, s.wasAnswered = header, true
	if s.answered != nil {
		close(s.answered)
	}
}

// Err says why the stream has ended, or is ErrEnded.
func (s *Stream) Err() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return cmp.Or(s.err, ErrEnded)
}

// Unsent reports, after Close, whether the server has never heard of the call.
func (s *Stream) Unsent() bool {
	if !s.Unary {
		s.conn.mu.Lock()
		defer s.conn.mu.Unlock()
	}
	return s.sent == 0
}

// Close ends a client's stream, tells the server unless that has ended it, and drops what was
// not read. When it returns, no memory of the caller's is in use.
func (s *Stream) Close() {
	if s.Unary && s.done.Load() && s.inbox.Len() == 0 {
		return
	}
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if s.Into != nil && s.incomplete > 0 {
		c.doInLink(func() { c.reset(s) })
	}
	c.reset(s)
	c.dropInbox(s, 0)
	s.peerEnded = false
	if s.Unary {
		c.detach(s)
	}
	if s.pinned {
		c.awaitUnpinned()
	}
}

func (c *Conn) reset(s *Stream) {
	if s.listed && (s.sent > 0 || s.offered || c.serves()) {
		c.control(frame{kind: frameReset, stream: s.id})
	}
	c.end(s, ErrEnded)
}

// end stops a stream in both directions. A client can still read what has arrived whole.
func (c *Conn) end(s *Stream, cause error) {
	if !s.listed {
		return
	}
	if !c.serves() {
		s.err = cause // and not that of its requests, if the last reply has begun to arrive
	}
	c.stopSending(s, cause)
	c.withdrawOffer(s)
	whole := 0
	for !c.serves() && whole < s.inbox.Len() && s.inbox.At(whole).arrival == nil {
		whole++
	}
	c.dropInbox(s, whole)
	s.peerEnded = false
	if c.serves() {
		c.cancelHandler(s)
	} else {
		c.forget(s)
	}
}

// forget takes a client's stream out of the connection. What is unread no longer counts, since
// it may never be read.
func (c *Conn) forget(s *Stream) {
	for i := range s.inbox.Len() {
		c.refund(&s.inbox.At(i).charge)
	}
	s.answer(nil)
	if s.Clock != nil {
		c.stopClock(s, s.peerEnded)
	}
	c.streams.Take(s.id)
	ready, waiting := s.ready, s.waiting
	s.listed = false
	if s.onEnd != nil {
		c.tellEnd(s)
	}
	s.done.Store(s.current == nil && !s.pinned) // after this, it may be reused
	if waiting {
		c.signal(ready)
	}
	c.checkIdle()
}
