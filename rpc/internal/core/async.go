package core

// startsTogether is the most calls that wait to leave together. With more, the server would idle
// while the client prepared them.
const startsTogether = 16

// futures is a connection's part in calls that nobody waits for yet.
type futures struct {
	// unflushed counts those that have been started since the link last took a record.
	unflushed int
	// watched counts the streams that have a watcher, and unwatched is signalled when none is left.
	watched   int
	unwatched chan struct{}
}

// Begin is the first half of Call, and ends the use of the caller's memory. While other calls are
// in progress, m waits a moment for company: until someone waits, or for up to a millisecond.
func (c *Conn) Begin(s *Stream, m *Message) error {
	if m.Refers && m.large() {
		m.copyAll()
	}
	s.Unary = true
	c.mu.Lock()
	if err := c.open(s, m, flagOpen|flagEnd); err != nil {
		c.mu.Unlock()
		return err
	}
	if s.current != nil && m.Refers {
		m.copyAll()
	}
	c.unflushed++
	now := c.streams.Len() == 1 || c.unflushed == startsTogether || s.current != nil
	switch wake := c.release(); {
	case now:
		c.link.Flush()
	case wake:
		c.link.Defer()
	}
	return nil
}

// Await is the second half of Call.
func (s *Stream) Await(r *Received, cancel <-chan struct{}) error {
	if s.done.Load() && s.inbox.Len() == 1 {
		s.take(r)
		return nil
	}
	return s.Recv(r, cancel)
}

// OnEnd has f called once a stream from Begin has ended. f must not block. If poll is set, the
// link is polled until then as if someone waited.
func (s *Stream) OnEnd(f func(), poll bool) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if !s.listed {
		f()
		return
	}
	s.onEnd = f
	if !poll || s.watched {
		return
	}
	s.watched = true
	c.watched++
	if c.watched == 1 {
		c.unwatched = make(chan struct{}, 1)
		go c.link.Wait(c.unwatched, nil, true)
	}
}

// tellEnd is for a stream that has an onEnd.
func (c *Conn) tellEnd(s *Stream) {
	s.onEnd()
	if s.watched {
		c.watched--
		if c.watched == 0 {
			c.signal(c.unwatched)
		}
	}
}
