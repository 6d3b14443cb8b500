package core

import (
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
)

// These methods are for a stream that carries a series of unary calls, as a group's does. Its
// ends know where a batch of messages ends, and so tell the link themselves.

// Flush has the link send what is queued, on this goroutine if nobody is polling.
func (c *Conn) Flush() { c.link.Flush() }

// Wake has the link send what is queued, on another goroutine. It does not block.
func (c *Conn) Wake() { c.link.Wake() }

// Defer has the link send what is queued once someone waits, or within a millisecond.
func (c *Conn) Defer() { c.link.Defer() }

// Queue is Post, but Flush, Wake or Defer must follow.
func (s *Stream) Queue(m *Message) {
	c := s.conn
	c.mu.Lock()
	defer c.release()
	if s.err != nil {
		m.Free()
	} else {
		c.post(s, m, 0)
	}
}

// A listener stands in for a goroutine that waits in Recv, which costs more to wake than a small
// call does.
type listener struct {
	bell chan struct{}
	job  transports.Job
}

// TryRecv takes the next message if that needs no wait. If not, job is run once when it has arrived,
// unless it is a server's last. OnEnd tells of that.
func (s *Stream) TryRecv(r *Received, job transports.Job) bool {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	s.job, s.waiting = job, s.inbox.Len() == 0 || s.inbox.At(0).arrival != nil
	if s.waiting {
		c.consider(s)
		return false
	}
	c.read(s, s.inbox.At(0))
	s.take(r)
	return true
}

// Divert has messages signal bell in place of running the job, until it is called with nil.
// TryRecv must follow that.
func (s *Stream) Divert(bell chan struct{}) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.bell = bell
}

// Wait polls the link until bell is signalled, or returns false if cancel is closed first.
func (c *Conn) Wait(bell chan struct{}, cancel <-chan struct{}) bool {
	return c.link.Wait(bell, cancel, false)
}

// PolledWith reports whether whoever polls c also polls other.
func (c *Conn) PolledWith(other *Conn) bool {
	type shared interface{ PolledBy() any }
	a, aOK := c.link.(shared)
	b, bOK := other.link.(shared)
	return aOK && bOK && a.PolledBy() == b.PolledBy()
}

// ReleaseRequest gives back what a server's stream keeps for the request that was read last.
func (s *Stream) ReleaseRequest() {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	c.refund(&s.kept)
}

// Reply is Finish for a reply that others will follow. If it returns true, the link has yet to be
// told, with Flush, Wake or Defer.
func (s *Stream) Reply(m *Message) (untold bool) {
	c := s.conn
	c.mu.Lock()
	c.replies += m.charge.size
	if s.err != nil {
		c.free(m)
	} else {
		c.push(s, m, 0)
	}
	if s.current != nil && !m.large() {
		m.Own(nil)
		m.charge = charge{use: quota.Replies, size: m.weight()}
		c.quota.Take(m.charge.use, m.charge.size)
		c.replies += m.charge.size
	}
	s.current = nil
	return c.release()
}

// AwaitReplyRoom waits until the next call may run: the peer has taken most of the stream's
// replies, and the quota has room for more.
func (s *Stream) AwaitReplyRoom(cancel <-chan struct{}) error {
	c := s.conn
	for {
		var freed <-chan struct{}
		c.mu.Lock()
		err := c.awaitRoom(s, cancel)
		if err == nil && !c.quota.FewReplies() {
			freed = c.quota.AwaitReplyRoom(c.replies)
		}
		c.unlock()
		if freed == nil {
			return err
		}
		select {
		case <-freed:
		case <-cancel:
			return ErrCancelled
		}
	}
}
