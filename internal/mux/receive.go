package mux

import (
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// receiver is the receiving half of a Mux.
type receiver struct {
	// partial is the frame whose payload is coming in, of which missing bytes are
	// to come. They go to the end of payload, unless that is nil. unwanted says that
	// its stream had no listener when it began, whatever has been opened since.
	partial  frame
	missing  int
	payload  []byte
	buffer   *mem.Buffer
	unwanted bool

	// unreserved has the large messages that wait for memory, granting the streams
	// with chunks to grant, and landings the chunks that are granted.
	unreserved ring.Queue[*arrival]
	granting   ring.Queue[transports.StreamID]
	landings   ring.Queue[landing]
	// abandoned counts the entries of unreserved that are.
	abandoned int

	loans loans

	answeredProbe, sawDrain bool
	// message spares each delivery an allocation.
	message transports.Message
	// headerRoom is what keepHeader has not handed out.
	headerRoom []byte
}

// Receive takes one record of the eager lane. If owner is not nil it holds data,
// and may be retained to lend messages from it. An error ends the connection.
func (m *Mux) Receive(data []byte, owner *mem.Buffer) error {
	if len(data)%8 != 0 {
		return violation("a record of %d bytes is not a multiple of 8", len(data))
	}
	for len(data) > 0 && m.closed == nil {
		if m.missing > 0 {
			data = data[m.continuePayload(data):]
			continue
		}
		if len(data) < FrameSize {
			return violation("a record ends inside a frame")
		}
		var f frame
		f.parse(data)
		data = data[FrameSize:]
		if err := m.receiveFrame(&f); err != nil {
			return err
		}
		if size := f.payload(); size > len(data) {
			m.beginPayload(&f)
		} else {
			m.takePayload(&f, data[:size:size], owner)
			data = data[size:]
		}
	}
	if m.control.Len() > maxControl {
		return violation("it sends without reading")
	}
	return nil
}

// receiveFrame checks a frame, and does what does not need its payload.
func (m *Mux) receiveFrame(f *frame) error {
	switch f.kind {
	case frameMessage, frameAnnounce:
		return m.admit(f)
	case frameGrant:
		return m.receiveGrant(f)
	case frameWindow:
		if s := m.streams.Get(f.stream); s != nil {
			s.unreleased = max(0, s.unreleased-int(f.value))
			m.schedule(s)
		}
	case frameCredit:
		m.credit = min(creditWindow, m.credit+int(f.value))
		m.link.Wake()
	case frameReset:
		m.peerReset(f.stream)
	case frameDrain:
		if !m.sawDrain {
			m.sawDrain = true
			m.host.PeerDraining()
		}
	case frameProbe, frameEcho:
		if f.payload() > probeSize || m.answeredProbe {
			return violation("it sent a second or an oversized probe")
		}
		m.answeredProbe = true
	default:
		return violation("it sent a frame of unknown kind %d", f.kind)
	}
	return nil
}

func (m *Mux) peerReset(id transports.StreamID) {
	if s := m.streams.Get(id); s != nil {
		m.end(s, transports.ErrStreamEnded)
		m.host.PeerReset(id)
	}
}

// admit checks a message against the windows, and opens its stream.
func (m *Mux) admit(f *frame) error {
	if (f.value > EagerLimit) != (f.kind == frameAnnounce) || f.value > transports.LargestMaxMessage {
		return violation("a body of %d bytes came in the wrong kind of frame", f.value)
	}
	if m.creditTaken += f.credit(); m.creditTaken > creditWindow {
		return violation("it sent more than its credit")
	}
	s := m.streams.Get(f.stream)
	if f.flags&transports.Open != 0 {
		if !m.accepting || s != nil || m.streams.Len() >= maxStreams {
			return violation("it may not open stream %d", f.stream)
		}
		s = m.open(f.stream, m.borrow)
		s.known = true
	}
	if s != nil && !s.deaf {
		if s.taken >= streamWindow {
			return violation("it sent more than the window of stream %d", f.stream)
		}
		s.taken += f.window()
	}
	return nil
}

// listener returns the stream that wants f's payload, if any does.
func (m *Mux) listener(f *frame) *stream {
	if f.kind == frameMessage || f.kind == frameAnnounce {
		if s := m.streams.Get(f.stream); s != nil && !s.deaf {
			return s
		}
	}
	return nil
}

// takePayload takes a payload that lies whole in the link's buffer.
func (m *Mux) takePayload(f *frame, payload []byte, owner *mem.Buffer) {
	var buffer *mem.Buffer
	var lent loan
	s := m.listener(f)
	switch {
	case s == nil || int(f.value) > m.maxMessage:
		payload = nil
	case f.kind == frameAnnounce:
		payload = m.keepHeader(payload)
	case !s.borrow:
		own := make([]byte, len(payload)) // with the copy next, it is not zeroed
		copy(own, payload)
		payload = own
	case m.loans.begin(owner, &lent):
		owner.Retain()
		buffer = owner
	default:
		buffer = mem.Get(len(payload))
		copy(buffer.Bytes(), payload)
		payload = buffer.Bytes()
	}
	m.finishFrame(s, f, payload, buffer, lent)
}

// keepHeader copies the header of a large message. Many share one allocation, so
// that a borrowed message needs none of its own.
func (m *Mux) keepHeader(header []byte) []byte {
	const slab = 1 << 10
	if len(header) > len(m.headerRoom) {
		m.headerRoom = make([]byte, max(len(header), slab))
	}
	n := copy(m.headerRoom, header)
	header, m.headerRoom = m.headerRoom[:n:n], m.headerRoom[n:]
	return header
}

func (m *Mux) beginPayload(f *frame) {
	s := m.listener(f)
	m.partial, m.missing, m.unwanted = *f, f.payload(), s == nil
	switch {
	case s == nil || int(f.value) > m.maxMessage:
	case !s.borrow || f.kind == frameAnnounce:
		m.payload = heap.Uninitialized(m.missing)
	default:
		m.buffer = mem.Get(m.missing)
		m.payload = m.buffer.Bytes()
	}
}

func (m *Mux) continuePayload(data []byte) int {
	n := min(len(data), m.missing)
	if m.payload != nil {
		copy(m.payload[len(m.payload)-m.missing:], data)
	}
	if m.missing -= n; m.missing == 0 {
		payload, buffer := m.payload, m.buffer
		m.payload, m.buffer = nil, nil
		s := m.listener(&m.partial)
		if m.unwanted {
			s = nil
		}
		m.finishFrame(s, &m.partial, payload, buffer, 0)
	}
	return n
}

// finishFrame acts on a frame whose payload has arrived and, if it is wanted,
// has been given a home. s is its listener.
func (m *Mux) finishFrame(s *stream, f *frame, payload []byte, buffer *mem.Buffer, lent loan) {
	switch f.kind {
	case frameProbe:
		m.queueControl(frame{kind: frameEcho, value: f.value})
	case frameEcho:
		m.host.Probed()
	case frameMessage, frameAnnounce:
		if s != nil {
			m.arrive(s, f, payload, buffer, lent)
		} else {
			buffer.Release()
			m.ignore(f)
		}
	}
}

// ignore drops a message that nobody listens for.
func (m *Mux) ignore(f *frame) {
	m.freeCredit(f.credit())
	if s := m.streams.Get(f.stream); s != nil && f.flags&transports.Close != 0 {
		s.peerDeaf = true
		m.endIfSent(s)
	}
}

func (m *Mux) arrive(s *stream, f *frame, payload []byte, buffer *mem.Buffer, lent loan) {
	msg := &m.message
	msg.Stream, msg.Flags, msg.Buffer, msg.Oversize, msg.Receipt = s.id, f.flags, buffer, 0, m.issueReceipt(f, lent)
	large := false
	if size := int(f.value); size > m.maxMessage {
		msg.Oversize = size
	} else if msg.Header, large = payload[:f.header:f.header], f.kind == frameAnnounce; !large {
		msg.Body = payload[align(int(f.header)):][:size:size]
	}
	s.peerDeaf = f.flags&transports.Close != 0
	s.deaf = msg.Oversize > 0 || s.peerDeaf

	// Nothing that waits for the budget may hold any of it, or it could wait for itself.
	if !large && (s.arriving.Len() == 0 || m.unreserved.Len() == 0) {
		m.spareCredit(&msg.Receipt)
	}
	if !large && s.arriving.Len() == 0 {
		m.deliver(s, msg)
	} else {
		a := m.spareArrivals.get()
		a.Message, a.borrow = *msg, s.borrow
		s.arriving.Push(a)
		if large {
			a.size = int(f.value)
			m.unreserved.Push(a)
			m.Resume()
		}
	}
	msg.Header, msg.Body, msg.Buffer = nil, nil, nil
}

// deliver hands a message up, and reports whether its stream goes on.
func (m *Mux) deliver(s *stream, msg *transports.Message) bool {
	m.host.Deliver(msg)
	switch {
	case msg.Flags&transports.Close == 0:
		return true
	case msg.Oversize > 0:
		m.Reset(s.id) // or the peer would wait for grants
	default:
		m.end(s, transports.ErrStreamEnded)
		m.forgetChunks(msg.Stream)
	}
	return false
}

// deafen drops what has arrived on s and was not delivered, and all that follows.
func (m *Mux) deafen(s *stream) {
	s.deaf, s.into = true, nil
	if s.arriving.Len() == 0 {
		return
	}
	for s.arriving.Len() > 0 {
		a := s.arriving.Pop()
		if a.abandoned = true; a.size > 0 && !a.reserved {
			m.abandoned++
		}
		if a.Header = nil; a.lodged && m.closed == nil {
			m.evict(a)
		}
		m.discardIfIdle(a)
	}
	m.Resume()
	m.pruneUnreserved()
}

func (m *Mux) closeReceiver() {
	for m.landings.Len() > 0 {
		a := m.landings.Pop().arrival
		a.chunks--
		m.discardIfIdle(a)
	}
	m.buffer.Release()
	m.receiver = receiver{}
}
