package core

import (
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
)

const (
	// sendAhead is how much a stream queues before Send waits.
	sendAhead = 256 << 10
	// A larger message is sent from where it lies, unless that takes longer than patience and a
	// nanosecond a byte. Then the rest of it is copied.
	patience = 500 * time.Microsecond
)

// Send queues m, which is a client's last message if end is set. It waits only while the peer is
// too far behind. When it returns, no memory of the caller's is in use.
func (s *Stream) Send(m *Message, end bool, cancel <-chan struct{}) error {
	c, size := s.conn, m.Size
	c.mu.Lock()
	if s.unsent >= sendAhead || s.err != nil {
		if err := c.awaitRoom(s, cancel); err != nil {
			c.unlock()
			m.Free()
			return err
		}
	}
	c.push(s, m, endFlag(end))
	left := s.current == nil
	c.releaseAndSend(s, size)
	if left {
		return nil
	}
	c.mu.Lock()
	defer c.unlock()
	return c.settle(s, cancel)
}

// Post is Send without any wait, for a sender that bounds its own memory. m must not refer to
// memory that can change.
func (s *Stream) Post(m *Message, end bool) {
	c, size := s.conn, m.Size
	c.mu.Lock()
	if s.err != nil {
		m.Free()
	} else {
		c.post(s, m, endFlag(end))
	}
	c.releaseAndSend(s, size)
}

func (c *Conn) awaitRoom(s *Stream, cancel <-chan struct{}) error {
	for s.err == nil && s.unsent >= sendAhead {
		if !c.waitToSend(s, cancel) {
			return ErrCancelled
		}
	}
	return s.err
}

func (c *Conn) waitToSend(s *Stream, cancel <-chan struct{}) bool {
	if s.room == nil {
		s.room = make(chan struct{}, 1)
	}
	s.sendWaiting = true
	return c.wait(s.room, cancel)
}

func (c *Conn) wakeSender(s *Stream) {
	if s.sendWaiting {
		s.sendWaiting = false
		c.signal(s.room)
	}
}

// settle returns when the stream's current message has left, or is held by the connection
// alone. If there is no memory for that, the sender waits with it.
func (c *Conn) settle(s *Stream, cancel <-chan struct{}) (err error) {
	if m := s.current; m != nil && m.Refers && m.Size > sendAhead {
		c.awaitDeparture(s, patience+time.Duration(m.Size), cancel)
	}
	for err == nil && s.current != nil && !c.holdAhead(s, s.current) && s.err == nil {
		if !c.waitToSend(s, cancel) {
			err = ErrCancelled
			c.reset(s) // the message can be neither kept nor left out
		}
	}
	c.detach(s)
	if !c.serves() && s.pinned { // a server's stream may have been reused by now
		c.awaitUnpinned()
	}
	return err
}

func (c *Conn) awaitDeparture(s *Stream, most time.Duration, cancel <-chan struct{}) {
	if s.room == nil {
		s.room = make(chan struct{}, 1)
	}
	if s.timer == nil {
		room := s.room
		s.timer = time.AfterFunc(most, func() { channel.Signal(room) })
	}
	began := time.Now()
	s.timer.Reset(most)
	defer s.timer.Stop()
	for s.current != nil && s.err == nil && time.Since(began) < most {
		if !c.waitToSend(s, cancel) {
			return
		}
	}
}

func endFlag(end bool) frameFlags {
	if end {
		return flagEnd
	}
	return 0
}
