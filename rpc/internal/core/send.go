package core

import (
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// sender is the sending half of a connection's flow control.
type sender struct {
	// credit is what may be sent unasked, by class.
	credit [2]int
	// scarce says that a stream has no window until the peer gives it one.
	scarce bool
	// offering counts the calls that have been offered, and unoffered lists those that wait
	// to be. congested lists the streams that wait for the link to take records.
	offering             int
	unoffered, congested ring.Queue[streamID]
}

// outbound is the sending half of a stream.
type outbound struct {
	// queue waits for credit. sending has the large messages that have been announced.
	queue   ring.Queue[*Message]
	sending []*Message
	// current is the latest message, until it is freed or the sender has left it behind.
	current *Message
	// unsent is the weight of what the link has yet to take.
	unsent int
	// sent counts the messages that were written. Of their cost, the peer has not yet
	// reported unread as read. sendWindow is 0 until the peer names one.
	sent               uint32
	unread, sendWindow int
	// offered and granted are about the head of the queue, and queued says that the stream is
	// in one of the connection's lists.
	offered, granted, queued bool
	sendWaiting              bool
	timer                    *time.Timer
}

// push sends m if it can, and queues it if not.
func (c *Conn) push(s *Stream, m *Message, flags frameFlags) {
	m.flags = flags
	admitted := s.queue.Len() == 0 && c.admit(s, m)
	if admitted && !m.large() {
		c.write(s, m)
		c.free(m)
		return
	}
	m.stream, m.rest, m.unsent = s, cursor{rest: m.Body, left: m.Size}, m.weight()
	s.current, s.unsent = m, s.unsent+m.unsent
	if admitted {
		c.announce(s, m)
	} else {
		s.queue.Push(m)
		c.restage(s)
	}
}

// post is push for a message that nobody will wait for.
func (c *Conn) post(s *Stream, m *Message, flags frameFlags) {
	current := s.current
	c.push(s, m, flags)
	s.current = current
}

// admit takes what m needs to be sent now. Otherwise it sees to it that resume is called.
func (c *Conn) admit(s *Stream, m *Message) bool {
	opens, cost, credit := m.flags&flagOpen != 0, m.cost(), &c.credit[classOf(m.flags)]
	switch {
	case m.flags&flagEnd != 0 && c.serves():
		return true // the caller has asked for it, and there is only one
	case !opens && c.backlog >= maxBacklog:
		c.enlist(&c.congested, s)
		return false
	case s.granted:
		m.flags |= flagGranted
	case cost <= *credit && (opens || s.unread < windowOf(s.sendWindow, c.scarce)):
		*credit -= cost
	default:
		c.offer(s, m)
		return false
	}
	if !opens {
		s.unread += cost
	} else if s.offered {
		c.offering--
	}
	s.offered, s.granted = false, false
	return true
}

func windowOf(named int, scarce bool) int {
	if named > 0 || scarce {
		return named
	}
	return initialWindow
}

func (c *Conn) offer(s *Stream, m *Message) {
	switch opens := m.flags&flagOpen != 0; {
	case s.offered:
		return
	case opens && c.offering == maxOffers:
		c.enlist(&c.unoffered, s)
		return
	case opens:
		c.offering++
	}
	s.offered = true
	c.control(frame{kind: frameOffer, flags: m.flags & (flagOpen | flagTimed), value: uint32(m.cost()), stream: s.id})
}

func (c *Conn) enlist(list *ring.Queue[streamID], s *Stream) {
	if s.queued {
		return
	}
	// Ended streams leave at the head, but a peer can keep that from moving.
	if list.Len() > 2*c.streams.Len()+maxOffers {
		for range list.Len() {
			if id := list.Pop(); c.streams.Get(id) != nil {
				list.Push(id)
			}
		}
	}
	s.queued = true
	list.Push(s.id)
}

// resumeList resumes the streams of a list, in turn, while there is room.
func (c *Conn) resumeList(list *ring.Queue[streamID], room func() bool) {
	for n := list.Len(); n > 0 && list.Len() > 0 && room(); n-- {
		if s := c.streams.Get(list.Pop()); s != nil {
			s.queued = false
			c.resume(s)
		}
	}
}

func (c *Conn) resumeCalls() {
	c.resumeList(&c.unoffered, func() bool { return !c.closing && c.offering < maxOffers })
}

// resume sends what it can of a stream's queue.
func (c *Conn) resume(s *Stream) {
	for s.queue.Len() > 0 && c.admit(s, *s.queue.At(0)) {
		m := s.queue.Pop()
		c.restage(s)
		if m.large() {
			c.announce(s, m)
			c.wakeSender(s)
		} else {
			c.write(s, m)
			c.finish(m)
		}
	}
	c.restage(s)
	c.retire(s)
}

// finish frees a message that was queued, unless the link or its sender is still reading it.
func (c *Conn) finish(m *Message) {
	m.spent = true
	if m.chunks > 0 || m.copying {
		return
	}
	if s := m.stream; s != nil {
		s.unsent -= m.unsent
		if i := slices.Index(s.sending, m); i >= 0 {
			s.sending = slices.Delete(s.sending, i, i+1)
		}
		if s.current == m {
			s.current = nil
		}
		if s.current == nil {
			c.wakeSender(s)
		}
	}
	c.free(m)
}

func (c *Conn) free(m *Message) {
	if m.charge.size > 0 {
		if m.charge.use == quota.Replies {
			c.replies -= m.charge.size
		}
		c.refund(&m.charge)
	}
	m.Free()
}

// holdAhead charges the quota for a message that outlasts its Send, if there is room. One that is
// already leaving need not compete with streams that nobody reads.
func (c *Conn) holdAhead(s *Stream, m *Message) bool {
	switch size := m.weight(); {
	case (s.sendWindow > 0 || !c.quota.HalfFull(quota.ReadAhead)) && c.quota.TryTake(quota.ReadAhead, size):
		m.charge = charge{use: quota.ReadAhead, size: size}
	case m.serial != 0 && !c.quota.HalfFull(quota.Replies) && c.quota.TryTake(quota.Replies, size):
		m.charge = charge{use: quota.Replies, size: size}
		c.replies += size
	default:
		return false
	}
	return true
}

// stopSending drops what a stream has yet to send.
func (c *Conn) stopSending(s *Stream, cause error) {
	if s.err == nil {
		s.err = cause
	}
	for s.queue.Len() > 0 {
		c.finish(s.queue.Pop())
	}
	for _, m := range slices.Backward(s.sending) {
		c.dropChunks(m)
	}
	c.wakeSender(s)
	if s.offered && s.sent == 0 && !c.serves() {
		s.offered = false
		c.offering--
		c.resumeCalls()
	}
}

func (c *Conn) receiveGrant(f *frame) {
	// A window may have let the message go while the grant was on its way.
	if s := c.streams.Get(f.stream); s != nil && s.offered && f.header == s.sent {
		s.granted = true
		c.resume(s)
		c.resumeCalls()
	}
}

func (c *Conn) receiveWindow(f *frame) {
	if s := c.streams.Get(f.stream); s != nil {
		s.unread, s.sendWindow = max(s.unread-int(f.value), 0), int(f.header)
		c.resume(s)
	}
}

func (c *Conn) receiveCredit(f *frame) {
	const most = 1 << 30
	credit := &c.credit[classOf(f.flags)]
	*credit = min(*credit+int(f.value), most)
	if f.flags&flagOpen == 0 {
		c.scarce = f.flags&flagScarce != 0
	}
}

func (c *Conn) receiveRecall(f *frame) {
	if credit := &c.credit[classOf(f.flags)]; *credit > int(f.value) {
		c.control(frame{kind: frameReturn, flags: f.flags & flagOpen, value: uint32(*credit) - f.value})
		*credit = int(f.value)
	}
}
