package core

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// recordsIn is the state of the frame that is being received.
type recordsIn struct {
	frame frame
	// missing bytes of its payload are to come. They go to the end of payload, which lies in
	// buffer if that is set. charge is what it holds.
	missing int
	payload []byte
	buffer  *mem.Buffer
	charge  charge
	// headerRoom spares the headers of large messages an allocation each.
	headerRoom []byte
	heard      bool
}

// A delivery is a message in a stream's inbox.
type delivery struct {
	Received
	// arrival is set until all of a large body has landed.
	arrival *arrival
	charge  charge
	// cost is what it has taken of the stream's window.
	cost int
}

// Receive implements [transports.Endpoint].
func (c *Conn) Receive(record []byte) (err error) {
	heap.OrderIO()
	if c.seals != nil {
		if record, err = c.seals.recordsIn.open(record[:0], record); err != nil {
			return err
		}
	}
	c.lockInLink()
	defer c.unlock()
	if c.watch != nil {
		c.watch.received += uint64(len(record))
	}
	for len(record) > 0 && err == nil && !c.closing {
		if c.missing > 0 {
			n := copy(c.payload[len(c.payload)-c.missing:], record)
			record, c.missing = record[n:], c.missing-n
			c.moved++
		} else if record, err = c.beginFrame(record); err != nil {
			return err
		}
		if c.missing == 0 {
			err = c.endFrame()
		}
	}
	if err == nil && c.controls > maxControl {
		return violation("it sends without reading")
	}
	if err == nil && !c.heard {
		c.heard = true
		close(c.greeted)
	}
	return err
}

// beginFrame checks a frame, takes what there is of its payload, and returns the rest.
func (c *Conn) beginFrame(record []byte) ([]byte, error) {
	if len(record) < frameSize {
		return nil, violation("a record ends inside a frame")
	}
	f := &c.frame
	f.parse(record)
	record = record[frameSize:]
	borrow := false
	switch f.kind {
	case frameMessage:
		s := c.streams.Get(f.stream)
		if err := c.admitMessage(s, f); err != nil {
			return nil, err
		}
		borrow = f.value <= InlineLimit && (c.cfg.Borrow || s == nil && c.lastBorrowed || s != nil && s.Borrow)
	case frameHeader, frameClose:
		if c.serves() || int(f.header) > MaxHeader(c.cfg.Limits, false) {
			return nil, violation("it sent a header that it may not")
		}
	case frameRead, frameWrite, frameAsk, frameAnswer:
		if f.header > maxOperationSize {
			return nil, violation("it sent an operation of %d bytes", f.header)
		}
		borrow = true
	default:
		return record, nil
	}
	size := f.payload()
	n := min(size, len(record))
	switch {
	case size == 0:
	case borrow:
		c.buffer = mem.Get(size)
		c.payload = c.buffer.Bytes()
		copy(c.payload, record[:n])
	case f.value > InlineLimit && size <= 256:
		if size > len(c.headerRoom) {
			c.headerRoom = make([]byte, 1<<10)
		}
		c.payload, c.headerRoom = c.headerRoom[:size], c.headerRoom[size:]
		copy(c.payload, record[:n])
	case n == size && size >= 16:
		own := make([]byte, size) // with the copy next, it is not zeroed
		copy(own, record)
		c.payload = own
	default:
		c.payload = heap.Uninitialized(max(size, 16))[:size] // less might not be aligned
		copy(c.payload, record[:n])
	}
	c.missing = size - n
	return record[n:], nil
}

// endFrame acts on a frame whose payload has arrived.
func (c *Conn) endFrame() error {
	switch f := &c.frame; f.kind {
	case frameMessage:
		c.receiveMessage(f)
	case frameHeader:
		if s := c.streams.Get(f.stream); s != nil {
			s.answer(c.payload)
		}
		c.payload = nil
	case frameChunk:
		return c.receiveChunkFrame(f)
	case frameOffer:
		return c.receiveOffer(f)
	case frameGrant:
		c.receiveGrant(f)
	case frameWindow:
		c.receiveWindow(f)
	case frameCredit:
		c.receiveCredit(f)
	case frameRecall:
		c.receiveRecall(f)
	case frameReturn:
		return c.receiveReturn(f)
	case frameReset:
		c.receiveReset(f.stream)
	case frameDrain:
		if !c.serves() {
			c.refuse(ErrDraining)
			c.checkIdle()
		}
	case framePing:
		c.control(frame{kind: framePong})
	case framePong:
		if c.pong != nil {
			close(c.pong)
			c.pong = nil
		}
	case frameAskTime:
		c.receiveAsk(f)
	case frameTime, frameWait:
		c.receiveTime(f)
	case frameRead, frameWrite, frameAsk, frameAnswer, frameCancel, frameRevoked:
		return c.receiveRemote(f)
	case frameClose:
		return fmt.Errorf("%w: %.*q", transports.ErrPeerClosed, maxReason, c.payload)
	default:
		return violation("it sent a frame of unknown kind %d", f.kind)
	}
	return nil
}

func (c *Conn) receiveReset(id streamID) {
	if s := c.streams.Get(id); s != nil {
		c.end(s, ErrEnded)
	} else if s := c.offers.Take(id); s != nil {
		if s.Clock != nil {
			c.stopClock(s, false)
		}
		c.withdrawOffer(s)
	}
}

func (c *Conn) receiveMessage(f *frame) {
	c.messages++
	size, large := int(f.value), f.value > InlineLimit
	d := delivery{charge: c.charge}
	d.Header, d.Buffer, d.End = c.payload, c.buffer, f.flags&flagEnd != 0
	if !large {
		d.Body, d.Header = c.payload[:size:size], c.payload[size:]
	}
	c.payload, c.buffer, c.charge = nil, nil, charge{}

	var s *Stream
	if f.flags&flagOpen != 0 {
		s = c.accept(f.stream, &d)
	} else {
		s, d.cost = c.streams.Get(f.stream), costOf(0, int(f.header), size)
	}
	if large {
		c.largeIn++
	}
	if s == nil || s.peerEnded || s.err != nil {
		c.drop(&d)
		return
	}
	s.peerEnded, s.taken = d.End, s.taken+d.cost
	if large {
		d.arrival = c.expect(s, d.Header, size)
	}
	in := s.inbox.Extend() // field by field, since a copy would wait for the stores above
	in.Header, in.Body, in.Buffer, in.End, in.arrival, in.cost = d.Header, d.Body, d.Buffer, d.End, d.arrival, d.cost
	in.charge.use, in.charge.credit, in.charge.size = d.charge.use, d.charge.credit, d.charge.size
	if s.answered != nil && !s.wasAnswered {
		s.answer(firstHeader(&d))
	}
	s.wasAnswered = true // its reader may now look at the header
	if d.End && !c.serves() {
		c.abandonRequests(s)
	}
	c.deliver(s)
}

// firstHeader copies the header of a stream's first message, if that is its last.
func firstHeader(d *delivery) []byte {
	if !d.End {
		return []byte{}
	}
	return append([]byte{}, d.Header...)
}

// deliver tells whoever is waiting for the head of a stream's inbox, if that is whole.
func (c *Conn) deliver(s *Stream) {
	switch {
	case s.peerEnded && !c.serves() && s.incomplete == 0:
		c.forget(s)
	case s.inbox.At(0).arrival != nil:
	case c.serves() && !s.started:
		c.startHandler(s)
	case s.bell != nil:
		c.signal(s.bell)
	case s.waiting && s.job != nil:
		s.waiting = false
		c.link.Run(s.job)
	case s.waiting:
		s.waiting = false
		c.signal(s.ready)
	}
}

// dropInbox drops all but the first keep messages of a stream's inbox.
func (c *Conn) dropInbox(s *Stream, keep int) {
	for i := range s.inbox.Len() {
		d := s.inbox.Pop()
		if i < keep {
			s.inbox.Push(d)
		} else {
			c.drop(&d)
		}
	}
}

func (c *Conn) drop(d *delivery) {
	if d.arrival != nil {
		c.abandon(d.arrival, d.charge)
		return
	}
	d.Buffer.Release()
	c.refund(&d.charge)
}

func (c *Conn) dropPartial() {
	c.buffer.Release()
	c.refund(&c.charge)
	c.payload, c.buffer, c.missing = nil, nil, 0
}
