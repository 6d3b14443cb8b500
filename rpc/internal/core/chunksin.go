package core

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// maxAnnounced bounds the chunks that records may run ahead by.
	maxAnnounced = 4096
	// maxSpare bounds the memory of chunks that do not land in their final place: those that are
	// sealed, unwanted or ahead of the records.
	maxSpare = 4 << 20
)

// chunksIn receives the bodies of large messages.
type chunksIn struct {
	// largeIn counts those messages, and arrivals has the incomplete ones by that count.
	largeIn  uint64
	arrivals idmap.Map[uint64, arrival]
	// Of landings, records have announced the first announced, the link has been given the first
	// placed, and the first landed have their chunks. The oldest is number firstLanding.
	landings                  ring.Queue[landing]
	announced, placed, landed int
	firstLanding              uint64
	spareSize                 int
}

// An arrival is a large body that has yet to land.
type arrival struct {
	// It is for a stream or an operation until it is abandoned. charge is then what it still holds.
	stream *Stream
	op     *operation
	charge charge
	serial uint64
	// body is made for the first chunk, when a pool may have one that is still in the cache.
	// lodged says that it lands in memory which its owner may want back at any time.
	body   []byte
	buffer *mem.Buffer
	lodged bool
	// scattered, if it has any bytes, stands in for what has not been announced of body.
	scattered cursor
	// Invariant: landed <= announced <= size. chunks counts its landings.
	size, announced, landed, chunks int
}

var arrivals = sync.Pool{New: func() any { return new(arrival) }}

type landing struct {
	// arrival is nil if the chunk is not wanted.
	arrival      *arrival
	offset, size int
	// at is its place in a body that is scattered.
	at cursor
	// A spare has a charge unless it is the connection's first, or its arrival is a stream's, which has one.
	spare  *mem.Buffer
	charge charge
	// filled is the size of what landed.
	filled int
}

// newArrival is for the latest large message.
func (c *Conn) newArrival(size int, pieces [][]byte) *arrival {
	a := arrivals.Get().(*arrival)
	a.serial, a.size = c.largeIn, size
	if pieces != nil {
		a.scattered = cursor{rest: pieces, left: size}
	}
	c.arrivals.Put(a.serial, a)
	return a
}

func (c *Conn) expect(s *Stream, header []byte, size int) *arrival {
	only := s.Unary && s.peerEnded && s.inbox.Len() == 0
	var p Placement
	if s.Placer != nil {
		p = s.Placer.Place(header, size, only)
	}
	a := c.newArrival(size, p.Pieces)
	a.stream, a.buffer, a.lodged = s, p.Owner, p.UsesInto
	if p.Pieces == nil && only && size <= len(s.Into) {
		a.body, a.lodged = s.Into[:size:size], true
	}
	s.incomplete++
	return a
}

// place returns where a chunk belongs, unless it is split.
func (c *Conn) place(l *landing) []byte {
	switch a := l.arrival; {
	case l.at.left > 0:
		return l.at.piece[:l.size]
	case a.body != nil:
	case c.cfg.Borrow || a.stream.Borrow:
		a.buffer = c.link.Alloc(a.size)
		a.body = a.buffer.Bytes()[:a.size:a.size]
	default:
		a.body = heap.Uninitialized(a.size)
	}
	return l.arrival.body[l.offset:][:l.size]
}

func (l *landing) wanted() bool { return l.arrival != nil && l.arrival.wanted() }
func (a *arrival) wanted() bool { return a.stream != nil || a.op != nil }

func (c *Conn) landingAt(i int) *landing {
	if i == c.landings.Len() {
		c.landings.Push(landing{})
	}
	return c.landings.At(i)
}

func (c *Conn) receiveChunkFrame(f *frame) error {
	a, size := c.arrivals.Get(uint64(f.stream)), int(f.value)
	if size == 0 || size > c.chunkSize-c.overhead || a != nil && size > a.size-a.announced || c.announced == maxAnnounced {
		return violation("it may not announce a chunk of %d bytes", size)
	}
	l := c.landingAt(c.announced)
	c.announced++
	l.arrival, l.size = a, size
	if a != nil {
		l.offset = a.announced
		if a.scattered.left > 0 {
			l.at = a.scattered.skip(size)
		}
		a.announced += size
		a.chunks++
	}
	return c.completeLandings()
}

// landsCopy reports whether a's chunks must not land in their place, for the reasons of sendsCopy.
func (c *Conn) landsCopy(a *arrival) bool {
	return c.seals != nil || c.copies && a.lodged || c.pinner != nil && a.op != nil
}

// NextLanding implements [transports.Endpoint].
func (c *Conn) NextLanding() (into []byte, owner *mem.Buffer) {
	c.lockInLink()
	defer c.unlock()
	return c.nextLanding()
}

func (c *Conn) nextLanding() (into []byte, owner *mem.Buffer) {
	if c.cause != nil {
		return nil, nil
	}
	l, size := c.landingAt(c.placed), c.chunkSize
	if c.placed < c.announced {
		size = l.size + c.overhead
	}
	charged := c.spareSize > 0 && (!l.wanted() || l.arrival.op != nil)
	switch {
	case l.wanted() && !c.landsCopy(l.arrival) && !l.split():
		into = c.place(l)
		owner = l.arrival.buffer
	case c.spareSize >= maxSpare:
		return nil, nil
	case charged && !c.quota.TryTake(quota.ReadAhead, size):
		return nil, nil
	default:
		if charged {
			l.charge = charge{use: quota.ReadAhead, size: size}
		}
		c.spareSize += size
		l.spare = c.link.Alloc(size)
		into, owner = l.spare.Bytes()[:size], l.spare
	}
	c.placed++
	c.setPending(transports.Landings, c.placed < c.announced)
	return into, owner
}

// Landed implements [transports.Endpoint].
func (c *Conn) Landed(n int) error {
	c.lockInLink()
	defer c.unlock()
	if c.landed == c.placed {
		return violation("a chunk came that had no landing")
	}
	c.landings.At(c.landed).filled = n
	c.landed++
	if c.watch != nil {
		c.watch.received += uint64(n)
	}
	c.moved++
	return c.completeLandings()
}

// completeLandings takes in the chunks that have both landed and been announced.
func (c *Conn) completeLandings() (err error) {
	for err == nil && c.landed > 0 && c.announced > 0 {
		l := c.landings.Pop()
		c.announced, c.placed, c.landed, c.firstLanding = c.announced-1, c.placed-1, c.landed-1, c.firstLanding+1
		err = c.takeChunk(&l)
		c.releaseLanding(&l)
	}
	c.setPending(transports.Landings, c.placed < c.announced)
	return err
}

func (c *Conn) takeChunk(l *landing) error {
	// A chunk is empty if its stream has ended. The reset may come later.
	size := l.filled - c.overhead
	if size != l.size && size != 0 {
		if c.seals != nil {
			return transports.ErrTampered
		}
		return violation("it sent a chunk of %d bytes, and announced %d", size, l.size)
	}
	wanted := l.wanted() && size > 0
	if l.spare != nil {
		data := l.spare.Bytes()[:l.filled]
		into := data
		if wanted && !l.split() {
			into = c.place(l)
		}
		if c.seals == nil {
			copy(into, data)
		} else if _, err := c.seals.chunksIn.open(into[:0], data); err != nil {
			return err
		}
		if wanted && l.split() {
			l.at.write(data[:size])
		}
	}
	if wanted {
		l.arrival.landed += size
	}
	return nil
}

func (c *Conn) releaseLanding(l *landing) {
	if l.spare != nil {
		c.spareSize -= len(l.spare.Bytes())
		l.spare.Release()
		c.refund(&l.charge)
	}
	a := l.arrival
	if a == nil {
		return
	}
	a.chunks--
	switch s := a.stream; {
	case !a.wanted():
		c.discard(a)
	case a.landed < a.size:
	case s == nil:
		op := a.op
		c.recycleArrival(a)
		c.operationLanded(op)
	default:
		for i := range s.inbox.Len() {
			if d := s.inbox.At(i); d.arrival == a {
				d.Body, d.Buffer, d.arrival = a.body, a.buffer, nil
				break
			}
		}
		c.recycleArrival(a)
		s.incomplete--
		c.deliver(s)
	}
}

func (c *Conn) recycleArrival(a *arrival) {
	c.arrivals.Take(a.serial)
	*a = arrival{}
	arrivals.Put(a)
}

// abandon keeps an arrival, and its charge, only for the landings that the link may write to.
func (c *Conn) abandon(a *arrival, ch charge) {
	if s := a.stream; s != nil {
		s.incomplete--
		s.pinned = s.pinned || a.lodged && c.pinner != nil
	}
	a.stream, a.op, a.charge = nil, nil, ch
	c.arrivals.Take(a.serial)
	for i := c.landed; i < c.landings.Len(); i++ {
		switch l := c.landings.At(i); {
		case l.arrival != a:
		case i >= c.placed || l.spare != nil:
			l.arrival = nil
			a.chunks--
		case a.lodged && c.cause == nil:
			c.link.Divert(c.firstLanding + uint64(i))
		}
	}
	c.discard(a)
}

func (c *Conn) discard(a *arrival) {
	if a.chunks == 0 {
		a.buffer.Release()
		c.refund(&a.charge)
	}
}

func (c *Conn) closeChunksIn() {
	c.announced, c.placed, c.landed = 0, 0, 0
	for c.landings.Len() > 0 {
		l := c.landings.Pop()
		c.releaseLanding(&l)
	}
}
