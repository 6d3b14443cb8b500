package core

import "github.com/verbatim-rpc/verbatim/rpc/internal/quota"

// These methods are for a server's stream that carries a series of unary calls, as a group's does.
// Such a stream KeepsRequest, so that each request counts for as long as its call runs.

// ReleaseRequest gives back what the stream keeps for the request that was read last.
func (s *Stream) ReleaseRequest() {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	awaited := s.kept.size > 0 && s.kept.use == quota.Requests && !s.kept.credit
	c.refund(&s.kept)
	if awaited && s.err == nil && !s.finished {
		c.widen(s, c.quota.HalfFull(quota.ReadAhead))
	}
}

// Reply is Finish for a reply that others will follow. It does not wait.
func (s *Stream) Reply(m *Message) {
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
	c.releaseAndSend(s, 0)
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
