package core

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// streamCost is about what a streaming handler's goroutine and state take.
const streamCost = 4 << 10

// ErrNoRoom says that Hold did not take a reply.
var ErrNoRoom = errors.New("the server's unsent replies are far beyond its rpc.MaxMemory")

// A Handler serves one stream. It is run once the first message has arrived, and must then call
// Finish. Its other methods are called under the connection's lock, and must not block.
type Handler interface {
	transports.Job
	// Cancel says that the client has given the call up, or that the connection has ended.
	Cancel(reset bool)
	// Free says that the connection has finished with the stream. It may never have been run.
	Free()
}

// handlers is a server's part of a connection.
type handlers struct {
	// replies is what the connection has of the quota's Replies.
	replies int
	// parked have been run, and wait for room for their replies.
	parked ring.Queue[*Stream]
	// lastBorrowed is the Borrow of the latest stream. A small first message is stored before its
	// method is known, and follows that.
	lastBorrowed bool
}

// serving is a server's part of a stream.
type serving struct {
	// started says that the handler has been run, or waits in startClaim to be.
	started, finished, parked, admitted bool
	startClaim                          *quota.Claim
	// These are held until it has finished. A stream's goroutine takes over from its opening.
	opening, kept, goroutine charge
}

// accept opens the stream of a client's first message, or refuses it.
func (c *Conn) accept(id streamID, d *delivery) *Stream {
	s, refusal := c.cfg.Accept(d.Header, d.End, c.streams.Len())
	if refusal != nil {
		c.controls += 1 + len(refusal.Header)/frameSize
		refusal.flags = flagEnd
		c.writeMessage(id, refusal)
		refusal.Free()
		c.offered = offered{}
		return nil
	}
	s.conn, s.id, s.listed, s.received = c, id, true, 1
	c.lastBorrowed = s.Borrow
	if s.ready == nil && !s.Unary {
		s.ready = make(chan struct{}, 1)
	}
	if s.Extra > 0 {
		c.quota.Take(quota.Requests, s.Extra)
	}
	c.streams.Put(id, s)
	if c.observes(c.frame.flags) {
		c.timeRequest(s, c.frame.flags)
	}
	return s
}

func (c *Conn) startHandler(s *Stream) {
	first := s.inbox.At(0)
	s.started, s.opening, first.charge = true, first.charge, charge{}
	if s.Unary {
		s.take(&s.Request)
		c.restage(s)
		c.link.Run(s.Handler)
		return
	}
	// A stream may last for ever, so it leaves the memory for requests to other calls.
	size := streamCost + s.opening.size + s.Extra
	granted := func() {
		s.startClaim, s.goroutine = nil, charge{use: quota.Streams, size: size}
		c.refundOpening(s)
		c.restage(s)
	}
	s.startClaim = c.quota.Claim(quota.Streams, size, func(claim *quota.Claim) {
		c.mu.Lock()
		defer c.unlock()
		if s.startClaim == claim {
			granted()
			go s.Handler.Run()
		}
	})
	if s.startClaim == nil {
		granted()
		c.link.Run(s.Handler)
	}
	c.restage(s)
}

func (c *Conn) refundOpening(s *Stream) {
	c.refund(&s.opening)
	if s.Extra > 0 {
		c.quota.Give(quota.Requests, s.Extra)
		s.Extra = 0
	}
}

// Admit reports whether a handler that has been run may go on to make its reply. If not, it is
// run again when there is room. The reply's likely size is 0 if it is known to be small.
func (s *Stream) Admit(likely int) bool {
	if !s.mayReply(likely) {
		return false
	}
	if s.tracked {
		s.beginHandler()
	}
	return true
}

// mayReply looks for room and reserves it under one lock, or all of a burst could find the same room.
func (s *Stream) mayReply(likely int) bool {
	c := s.conn
	if likely <= InlineLimit && c.quota.FewReplies() {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.admitted || s.err != nil || likely == 0 && c.backlogCharged == 0 ||
		c.quota.FewReplies() || c.parked.Len() == 0 && c.quota.AwaitReplyRoom(c.replies) == nil {
		if likely > InlineLimit {
			s.reserves = true
			s.reservation.take(c.quota, likely)
		}
		return true
	}
	c.parked.Push(s)
	s.parked = true
	c.restage(s)
	if c.parked.Len() == 1 {
		go c.unpark()
	}
	return false
}

// unpark runs the oldest parked handler. The goroutine that takes over starts only when a core is
// free, so that room for one reply does not let in all of them.
func (c *Conn) unpark() {
	c.mu.Lock()
	s := *c.parked.At(0)
	for s.err == nil {
		freed := c.quota.AwaitReplyRoom(c.replies)
		if freed == nil {
			break
		}
		c.mu.Unlock()
		select {
		case <-freed:
		case <-c.ended:
		}
		c.mu.Lock()
	}
	c.parked.Pop()
	s.parked, s.admitted = false, true
	c.restage(s)
	if c.parked.Len() > 0 {
		go c.unpark()
	}
	c.mu.Unlock()
	s.Handler.Run()
}

// SendHeader sends a server's header ahead of its first reply, and frees m. It needs no credit.
func (s *Stream) SendHeader(m *Message) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if s.err == nil {
		c.writeFrame(&frame{kind: frameHeader, header: uint32(len(m.Header)), stream: s.id})
		c.writeBytes(m.Header)
	}
	m.Free()
}

// Finish sends a server's last message, which has been through Hold if it is large. After it, the handler must
// not touch a Unary stream.
func (s *Stream) Finish(m *Message) {
	if s.reserves {
		s.reserves = false
		s.reservation.release()
	}
	c := s.conn
	c.mu.Lock()
	c.replies += m.charge.size
	c.stopHandler(s)
	if s.Clock != nil {
		c.timeReply(s)
	}
	switch {
	case s.err != nil:
		c.free(m)
	case s.queue.Len() > 0 && !m.large():
		m.Own(nil)
		m.charge = charge{use: quota.ReadAhead, size: m.weight()}
		c.quota.Take(m.charge.use, m.charge.size)
		fallthrough
	default:
		c.post(s, m, flagEnd)
		s.err = ErrEnded
	}
	c.retire(s)
	if c.release() {
		c.link.Flush()
	}
}

// Hold charges a reply beyond InlineLimit, and ends its use of the handler's memory. What
// lies in the request is not copied, and that is held instead.
func (c *Conn) Hold(m *Message, request []byte, owner *mem.Buffer) error {
	size := m.weight()
	if !c.quota.TakeForReply(size) {
		return ErrNoRoom
	}
	if !m.Refers || m.Own(request) {
		if more := len(request) - m.Size; more > 0 {
			size += more
			c.quota.Take(quota.Replies, more)
		}
		if owner != nil {
			owner.Retain()
			m.Hold(owner)
		}
	}
	m.charge = charge{use: quota.Replies, size: size}
	return nil
}

// stopHandler gives back all that a stream holds for its handler.
func (c *Conn) stopHandler(s *Stream) {
	s.finished = true
	c.refundOpening(s)
	if s.Unary {
		return
	}
	s.peerEnded = false
	c.withdrawOffer(s)
	c.dropInbox(s, 0)
	c.refund(&s.kept)
	c.refund(&s.goroutine)
	c.signal(s.ready)
	c.wakeSender(s)
}

// cancelHandler is for a stream that has ended. A handler that has been run still counts.
func (c *Conn) cancelHandler(s *Stream) {
	switch {
	case s.finished:
	case s.started && s.startClaim == nil:
		s.Handler.Cancel(c.cause == nil && !c.closing)
		if !s.Unary {
			c.signal(s.ready)
		}
	default:
		if s.startClaim != nil {
			c.quota.Cancel(s.startClaim)
			s.startClaim = nil
		}
		c.stopHandler(s)
	}
	for _, m := range s.sending {
		if m != s.current { // which its Send is still watching
			m.stream = nil // its last chunks are in the link
		}
	}
	s.sending = s.sending[:0]
	c.retire(s)
}

// retire frees a server's stream once its handler has finished and its replies have left.
func (c *Conn) retire(s *Stream) {
	if s.finished && s.listed && s.queue.Len() == 0 && len(s.sending) == 0 {
		c.streams.Take(s.id)
		s.listed = false
		if s.Clock != nil {
			c.stopClock(s, s.replied)
		}
		s.Handler.Free()
		c.checkIdle()
	}
}
