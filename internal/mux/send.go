package mux

import (
	"encoding/binary"
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

var errMalformed = errors.New("the message is too large or its stream cannot be opened by this end")

// sender is the sending half of a Mux.
type sender struct {
	// ready lists the streams that have a message queued and window for it.
	ready  ring.Queue[transports.StreamID]
	credit int
	// overflow is the rest of a payload that did not fit where its frame was
	// packed. It is a copy, so that resets and Detach need not know of it.
	overflow     *mem.Buffer
	overflowFrom int

	// grants has the stream of each chunk that the peer has room for, and chunks
	// has the message of each that the link is sending: nil for an empty one.
	grants ring.Queue[transports.StreamID]
	chunks ring.Queue[*send]
}

// A send is a message on its way out.
type send struct {
	user   *transports.Outgoing
	frame  frame
	header []byte
	body   cursor
	// copy holds header and body after Detach.
	copy *mem.Buffer
	// chunks counts its entries in Mux.chunks. A send that is in no stream's list
	// any more is spent, and ends with its last chunk.
	chunks  int
	spent   bool
	outcome error
	next    *send
}

type sendList struct{ head, tail *send }

func (l *sendList) push(s *send) {
	if l.head == nil {
		l.head = s
	} else {
		l.tail.next = s
	}
	l.tail = s
}

func (l *sendList) pop() *send {
	s := l.head
	l.head, s.next = s.next, nil
	return s
}

// Send queues a message.
func (m *Mux) Send(out *transports.Outgoing) {
	size := 0
	for _, piece := range out.Body {
		size += len(piece)
	}
	s, opens := m.streams.Get(out.Stream), out.Flags&transports.Open != 0
	switch {
	case m.closed != nil:
		out.Notify.Sent(m.closed)
		return
	case len(out.Header) > transports.MaxHeader || size > transports.LargestMaxMessage || opens && (m.accepting || s != nil):
		out.Notify.Sent(errMalformed)
		return
	case opens:
		s = m.open(out.Stream, out.Borrow)
		s.into = out.Into
	case s == nil || s.closing:
		out.Notify.Sent(transports.ErrStreamEnded)
		return
	}
	msg := m.spareSends.get()
	msg.user, msg.header, msg.body.rest, msg.body.left = out, out.Header, out.Body, size
	f := &msg.frame
	f.kind, f.flags, f.header, f.value, f.stream = frameMessage, out.Flags, uint16(len(out.Header)), uint32(size), out.Stream
	if size > EagerLimit {
		f.kind = frameAnnounce
	}
	s.closing = out.Flags&transports.Close != 0
	s.queued.push(msg)
	m.schedule(s)
}

func (m *Mux) schedule(s *stream) {
	if !s.scheduled && s.queued.head != nil && s.unreleased < streamWindow {
		s.scheduled = true
		m.ready.Push(s.id)
		m.link.Wake()
	}
}

// Pending reports whether Pack has something to write.
func (m *Mux) Pending() bool {
	return m.closed == nil && (m.overflow != nil || m.control.Len() > 0 || m.creditDue() || m.nextStream() != nil)
}

// nextStream returns the stream whose turn it is, if there is credit for it.
func (m *Mux) nextStream() *stream {
	for m.ready.Len() > 0 {
		if s := m.streams.Get(*m.ready.At(0)); s != nil && s.scheduled {
			if s.queued.head.frame.credit() > m.credit {
				return nil
			}
			return s
		}
		m.ready.Pop()
	}
	return nil
}

// Pack writes the eager lane's next bytes to buf, and returns how many. The peer
// must Receive them as one record. buf's length must be a multiple of 8, and at
// least FrameSize.
func (m *Mux) Pack(buf []byte) int {
	if !m.Pending() {
		return 0
	}
	n := 0
	if m.overflow != nil {
		n = copy(buf, m.overflow.Bytes()[m.overflowFrom:])
		if m.overflowFrom += n; m.overflowFrom < len(m.overflow.Bytes()) {
			return n
		}
		m.overflow.Release()
		m.overflow = nil
	}
	m.offerCredit()
	for m.overflow == nil && len(buf)-n >= FrameSize {
		if m.control.Len() > 0 {
			f := m.control.Pop()
			n += m.packFrame(buf[n:], &f, nil, &cursor{})
			continue
		}
		s := m.nextStream()
		if s == nil {
			break
		}
		// A message that arrives in one record can be borrowed without a copy.
		if size := FrameSize + s.queued.head.frame.payload(); size > len(buf)-n && size <= len(buf) {
			break
		}
		n += m.packMessage(buf[n:], s)
	}
	return n
}

func (m *Mux) packMessage(buf []byte, s *stream) int {
	m.ready.Pop()
	msg := s.queued.pop()
	f, closes := &msg.frame, msg.frame.flags&transports.Close != 0
	m.credit -= f.credit()
	s.unreleased += f.window()
	s.scheduled, s.known = false, true
	n := m.packFrame(buf, f, msg.header, &msg.body)
	if f.kind == frameAnnounce {
		msg.header = nil
		s.announced.push(msg)
	} else {
		m.spend(msg, nil)
	}
	m.schedule(s)
	if closes {
		m.deafen(s)
		m.endIfSent(s)
	}
	return n
}

// packFrame writes a frame and its payload, of which what does not fit becomes
// the overflow. What header and body do not fill of the payload is zero.
func (m *Mux) packFrame(buf []byte, f *frame, header []byte, body *cursor) int {
	f.put(buf)
	buf = buf[FrameSize:]
	size := f.payload()
	if size <= len(buf) {
		fill(buf[:size], header, body)
		return FrameSize + size
	}
	// Both lengths are multiples of 8, so the cut never falls inside padding.
	m.overflow, m.overflowFrom = mem.Get(size-len(buf)), 0
	cut := min(len(header), len(buf))
	fill(buf, header[:cut], body)
	fill(m.overflow.Bytes(), header[cut:], body)
	return FrameSize + len(buf)
}

func fill(dst, header []byte, body *cursor) {
	n := align(len(header))
	if n > 0 {
		binary.LittleEndian.PutUint64(dst[n-8:], 0) // the padding
		copy(dst, header)
	}
	if rest := dst[n:]; len(rest) > 0 {
		binary.LittleEndian.PutUint64(rest[len(rest)-8:], 0)
		if n = body.read(rest); len(rest)-n > 8 {
			clear(rest[n:])
		}
	}
}

// endIfSent ends a stream whose last message has left, or never will: when two
// closing messages cross, neither end grants the other any more chunks.
func (m *Mux) endIfSent(s *stream) {
	if s.closing && s.queued.head == nil && (s.announced.head == nil || s.peerDeaf) {
		m.end(s, transports.ErrStreamEnded)
	}
}

func (m *Mux) dropSends(s *stream, cause error) {
	for s.announced.head != nil {
		m.spend(s.announced.pop(), cause)
	}
	for s.queued.head != nil {
		m.spend(s.queued.pop(), cause)
	}
}

// spend takes a send that has left its stream's lists.
func (m *Mux) spend(msg *send, outcome error) {
	msg.spent, msg.outcome = true, outcome
	if msg.chunks == 0 {
		msg.user.Notify.Sent(outcome)
		msg.copy.Release()
		*msg = send{}
		m.spareSends.put(msg)
	}
}

// Detach copies what is still needed of out.
func (m *Mux) Detach(out *transports.Outgoing) {
	var found *send
	for i := range m.chunks.Len() {
		if msg := *m.chunks.At(i); msg != nil && msg.user == out {
			m.link.Detach(i, nil)
			found = msg
		}
	}
	if s := m.streams.Get(out.Stream); s != nil {
		for _, msg := range []*send{s.announced.head, s.queued.head} {
			for ; msg != nil && found == nil; msg = msg.next {
				if msg.user == out {
					found = msg
				}
			}
		}
	}
	if found != nil && !found.spent && found.copy == nil {
		found.copy = mem.Get(len(found.header) + found.body.left)
		data := found.copy.Bytes()
		n := copy(data, found.header)
		found.body.read(data[n:])
		found.header, found.body = data[:n], cursor{piece: data[n:], left: len(data) - n}
	}
}

func (m *Mux) closeSender() {
	for m.chunks.Len() > 0 {
		if msg := *m.chunks.At(0); msg != nil && msg.outcome == nil {
			msg.outcome = m.closed
		}
		m.ChunkSent()
	}
	m.overflow.Release()
	m.sender = sender{}
}
