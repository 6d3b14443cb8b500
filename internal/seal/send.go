package seal

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

var errMalformed = errors.New("the message is too large or its stream cannot be opened by this end")

// A parcel is a sealed message on its way out.
type parcel struct {
	sealer
	out    transports.Outgoing
	notify transports.Notifier
	// head is kept for reuse. buffer has a body that is too large for it.
	head   []byte
	buffer *mem.Buffer
	body   [1][]byte
	// refs counts the notification, and the goroutine that hands the parcel on.
	refs atomic.Int32

	// Sends on one stream seal side by side, and must still go down in the order of
	// their positions: a parcel that is behind another is handed on by whichever
	// Send finishes later. The connection's mu guards these.
	next                  *parcel
	behind, sealed, reset bool
	// unfinished is set if the parcel was ever behind.
	unfinished *sync.WaitGroup
}

var parcels = sync.Pool{New: func() any { return new(parcel) }}

// Send seals on the caller's goroutine. If that is a job on the polling goroutine
// and the message is large, the driver's watchdog replaces it.
func (c *conn) Send(m *transports.Outgoing) {
	size := 0
	for _, piece := range m.Body {
		size += len(piece)
	}
	p := parcels.Get().(*parcel)
	if err := c.number(p, m, size); err != nil {
		parcels.Put(p)
		m.Notify.Sent(err)
		return
	}
	p.key = c.sending.keyOf(p.serial)
	p.fill(m, size)
	if p.unfinished != nil {
		c.mu.Lock()
		p.sealed = true
		behind := p.behind
		c.mu.Unlock()
		if behind {
			return
		}
	}
	for p != nil {
		p = c.handOn(p)
	}
}

// number gives a message its label. It refuses what the connection below would,
// since a message that went missing there would look like an attack.
func (c *conn) number(p *parcel, m *transports.Outgoing, size int) error {
	p.label = label{headerSize: uint32(len(m.Header))}
	switch {
	case len(m.Header) > transports.MaxHeader || size > transports.LargestMaxMessage:
		return errMalformed
	case size > c.cfg.PeerLimits.MaxMessage:
		p.label, size = label{oversize: uint32(size)}, 0
	case size > transports.LargestMaxMessage-len(m.Header)-tagSize && !splits(len(m.Header), size):
		return errMalformed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streams.Get(m.Stream)
	switch opens := m.Flags&transports.Open != 0; {
	case c.ended != nil:
		return c.ended
	case opens && (s != nil || c.cfg.Accepting):
		return errMalformed
	case opens:
		s, p.position = c.open(m.Stream), c.opened
		c.opened++
	case s == nil:
		return transports.ErrStreamEnded
	default:
		p.position = s.sent
		s.sent++
	}
	p.serial = c.serial
	c.serial += 1 + (uint64(size)+uint64(p.headerSize))/serialBytes
	if s.last != nil {
		s.last.next, p.behind, p.unfinished = p, true, &c.unfinished
		c.unfinished.Add(1)
	}
	if s.last = p; m.Flags&transports.Close != 0 {
		c.forget(m.Stream)
	}
	return nil
}

// fill seals m into p.out.
func (p *parcel) fill(m *transports.Outgoing, size int) {
	body := m.Body
	if p.oversize > 0 {
		body, size = nil, 0
	}
	p.out = transports.Outgoing{Stream: m.Stream, Flags: m.Flags, Borrow: m.Borrow, Body: p.body[:], Notify: p}
	p.notify = m.Notify
	p.refs.Store(2)
	if splits(len(m.Header), size) {
		p.buffer = mem.Get(size)
		p.head = p.split(p.head[:0], p.buffer.Bytes(), m)
		p.out.Header, p.body[0] = p.head, p.buffer.Bytes()
		return
	}
	var joined []byte
	if total := labelSize + size + int(p.headerSize) + tagSize; total > 2*joinBelow {
		p.buffer = mem.Get(min(total, transports.LargestMaxMessage))
		joined = p.join(p.buffer.Bytes()[:0], m, body, size)
	} else {
		p.head = p.join(p.head[:0], m, body, size)
		joined = p.head
	}
	p.out.Header, p.body[0] = joined[:labelSize], joined[labelSize:]
}

// handOn sends p, and returns the parcel behind it if its own Send has returned.
func (c *conn) handOn(p *parcel) (next *parcel) {
	id := p.out.Stream
	closes := p.out.Flags&transports.Close != 0
	c.Conn.Send(&p.out)
	defer p.release()
	if closes {
		return nil // its stream is forgotten, so nothing else knows of p
	}
	c.mu.Lock()
	if s := c.streams.Get(id); s != nil && s.last == p {
		s.last = nil
	}
	if p.next != nil {
		if p.next.behind = false; p.next.sealed {
			next = p.next
		}
	}
	reset := p.reset
	c.mu.Unlock()
	if reset {
		c.Conn.Reset(id) // the first may have come before the stream was open
	}
	return next
}

// Sent implements transports.Notifier.
func (p *parcel) Sent(err error) {
	notify, unfinished := p.notify, p.unfinished
	p.release()
	notify.Sent(err)
	if unfinished != nil {
		unfinished.Done()
	}
}

func (p *parcel) release() {
	if p.refs.Add(-1) == 0 {
		p.buffer.Release()
		*p = parcel{head: p.head}
		parcels.Put(p)
	}
}
