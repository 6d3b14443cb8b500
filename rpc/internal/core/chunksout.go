package core

import (
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// Up to scheduleAhead bytes, in up to maxScheduled chunks, are announced before the link
	// takes them, so that a NIC has time to post their receives.
	scheduleAhead, maxScheduled = 1 << 20, 32
	// A message with up to finishSize bytes left keeps its turn. Messages of one size then
	// land one after another, and not all at the end.
	finishSize = 1 << 20
)

// chunksOut sends the bodies of large messages, which take turns by the chunk.
type chunksOut struct {
	// largeOut counts those messages. turn is a ring of those with chunks to schedule.
	largeOut uint64
	turn     *Message
	// The link has the first inLinkCount of chunks, and the oldest is number firstChunk. The
	// others have scheduledSize bytes.
	chunks                     ring.Queue[chunk]
	firstChunk                 uint64
	inLinkCount, scheduledSize int
}

type chunk struct {
	// message is nil if the chunk does not, or no longer, need its memory.
	message *Message
	copy    *mem.Buffer
	size    int
	// record counts the records up to that which announces it.
	record uint64
}

// transfer is the state of a message in a connection.
type transfer struct {
	flags       frameFlags
	ofOperation bool
	charge      charge
	// stream is nil once that may be reused. unsent is the message's part of its unsent.
	stream *Stream
	unsent int
	// rest is what the link has not taken, and unscheduled what has no chunk yet.
	rest        cursor
	unscheduled int
	// stops has the values of unscheduled at which a chunk must end.
	stops      []int
	serial     uint64
	prev, next *Message
	// chunks counts its entries in the connection's. A message that is spent waits only for
	// those, and for its sender to finish copying.
	chunks         int
	spent, copying bool
}

// announce writes the header of a large message, and has its chunks follow.
func (c *Conn) announce(s *Stream, m *Message) {
	c.write(s, m)
	s.sending = append(s.sending, m)
	c.takeTurns(m)
}

// takeTurns has the chunks of a large message follow the frame that has just been written.
func (c *Conn) takeTurns(m *Message) {
	c.largeOut++
	m.serial, m.unscheduled = c.largeOut, m.Size
	if c.turn == nil {
		c.turn, m.prev = m, m
	} else {
		m.prev = c.turn.prev
	}
	m.prev.next, m.next, c.turn.prev = m, c.turn, m
	c.schedule()
}

func (c *Conn) leaveTurn(m *Message) {
	m.prev.next, m.next.prev = m.next, m.prev
	if c.turn == m {
		c.turn = m.next
	}
	if c.turn == m {
		c.turn = nil
	}
	m.prev, m.next, m.unscheduled = nil, nil, 0
}

func (c *Conn) schedule() {
	full := c.chunkSize - c.overhead
	for c.turn != nil && c.scheduledSize < scheduleAhead && c.chunks.Len()-c.inLinkCount < maxScheduled {
		m := c.turn
		size := min(full, m.unscheduled)
		if len(m.stops) > 0 && m.unscheduled-size <= m.stops[0] {
			size, m.stops = m.unscheduled-m.stops[0], m.stops[1:]
		}
		c.writeFrame(&frame{kind: frameChunk, value: uint32(size), stream: streamID(m.serial)})
		c.chunks.Push(chunk{message: m, size: size, record: c.begun})
		m.chunks++
		m.unscheduled -= size
		c.scheduledSize += size
		if m.unscheduled == 0 {
			c.leaveTurn(m)
			m.spent = true
		} else if m.unscheduled > finishSize {
			c.turn = m.next
		}
	}
}

// offerChunk lets the link take a chunk once it has taken the record that announces it. While the
// quota is short, a link that gets copies has few, however large its window.
func (c *Conn) offerChunk() {
	const few = 2
	ready := c.inLinkCount < c.chunks.Len() && c.chunks.At(c.inLinkCount).record <= c.taken
	rationed := ready && c.inLinkCount >= few && c.sendsCopy(c.chunks.At(c.inLinkCount).message) && c.quota.HalfFull(quota.Replies)
	c.setPending(transports.Chunks, ready && !rationed)
}

// sendsCopy reports whether the link gets copies of the chunks of m, which may be nil. A NIC gives
// memory back only once the peer has done its part, and neither Revoke nor an operation's deadline
// may wait for that. So it sees an operation's memory only by READ and WRITE, which can be stopped.
func (c *Conn) sendsCopy(m *Message) bool {
	return c.seals != nil || m != nil && (c.copies || c.pinner != nil && m.ofOperation)
}

// NextChunk implements [transports.Endpoint]. The chunk of a stream that has ended is empty.
func (c *Conn) NextChunk(pieces [][]byte) ([][]byte, bool) {
	c.lockInLink()
	defer c.unlock()
	if c.Pending()&transports.Chunks == 0 {
		return pieces, false
	}
	ch := c.chunks.At(c.inLinkCount)
	c.inLinkCount++
	c.scheduledSize -= ch.size
	c.moved++
	m := ch.message
	if m == nil {
		ch.size = 0
	} else if s := m.stream; s != nil {
		taken := ch.size
		if m.rest.left == ch.size {
			taken = m.unsent // its bookkeeping goes with its last chunk
		}
		m.unsent, s.unsent = m.unsent-taken, s.unsent-taken
		if s.unsent < sendAhead && s.current == nil {
			c.wakeSender(s)
		}
	}
	if c.watch != nil {
		c.watch.sent.Add(ch.size)
	}
	if c.sendsCopy(m) {
		pieces = append(pieces, c.copyChunk(ch))
	} else {
		for left := ch.size; left > 0; left -= len(pieces[len(pieces)-1]) {
			pieces = append(pieces, m.rest.next(left))
		}
	}
	if c.scheduledSize <= scheduleAhead/2 {
		c.schedule()
	}
	c.offerChunk()
	return pieces, true
}

// copyChunk gives a chunk memory of its own, and seals it there if the connection is sealed.
func (c *Conn) copyChunk(ch *chunk) []byte {
	ch.copy = mem.Get(ch.size + c.overhead)
	b := ch.copy.Bytes()
	c.quota.Take(quota.Replies, len(b)) // it outlasts the message's own charge
	c.replies += len(b)
	plain := b[:ch.size]
	if m := ch.message; m != nil {
		first := m.rest.next(ch.size)
		if len(first) == ch.size && c.seals != nil {
			plain = first
		} else {
			m.rest.read(plain[copy(plain, first):])
		}
	}
	if c.seals != nil {
		c.seals.chunksOut.seal(b[:0], plain)
	}
	c.releaseChunk(ch)
	return b
}

func (c *Conn) freeCopy(ch *chunk) {
	if ch.copy != nil {
		size := len(ch.copy.Bytes())
		c.replies -= size
		c.quota.Give(quota.Replies, size)
		ch.copy.Release()
	}
}

// ChunkSent implements [transports.Endpoint].
func (c *Conn) ChunkSent() {
	c.lockInLink()
	defer c.unlock()
	if c.cause != nil {
		return
	}
	ch := c.chunks.Pop()
	c.firstChunk++
	c.inLinkCount--
	c.freeCopy(&ch)
	c.releaseChunk(&ch)
	c.offerChunk()
}

// releaseChunk ends a chunk's use of its message.
func (c *Conn) releaseChunk(ch *chunk) {
	m := ch.message
	if m == nil {
		return
	}
	ch.message = nil
	m.chunks--
	if s := m.stream; m.spent {
		c.finish(m)
		if s != nil {
			c.retire(s)
		}
	}
}

// dropChunks sends no more of a large message.
func (c *Conn) dropChunks(m *Message) {
	if m.unscheduled > 0 {
		c.leaveTurn(m)
	}
	for i := c.inLinkCount; i < c.chunks.Len(); i++ {
		if ch := c.chunks.At(i); ch.message == m {
			ch.message = nil
			m.chunks--
		}
	}
	m.rest = cursor{}
	c.finish(m)
}

// abandonRequests is for a stream that the server has ended. A reply often overtakes the
// acknowledgement of its request, which then need not be copied.
func (c *Conn) abandonRequests(s *Stream) {
	c.stopSending(s, ErrEnded)
	if m := s.current; m != nil {
		s.pinned = c.pinner != nil
		c.detachChunks(m, true)
	}
}

// detachChunks has the link let go of the chunks that it has of m, which may free that.
func (c *Conn) detachChunks(m *Message, unread bool) {
	for i := range c.inLinkCount {
		if ch := c.chunks.At(i); ch.message == m {
			c.link.Detach(c.firstChunk+uint64(i), unread)
			c.releaseChunk(ch)
		}
	}
}

// detach leaves the stream's current message behind, and copies what is still needed of the
// caller's memory.
func (c *Conn) detach(s *Stream) {
	m := s.current
	if m != nil && m.Refers {
		m.copying = true
		c.copyRest(m)
		if m.chunks > 0 && !c.sendsCopy(m) {
			c.doInLink(func() { c.detachChunks(m, false) })
			c.awaitUnpinned()
		}
		m.copying = false
	}
	s.current = nil
	if m != nil && !s.listed {
		m.stream, s.sending = nil, s.sending[:0]
	}
	if m != nil && m.spent {
		c.finish(m)
		c.retire(s) // its handler may have returned meanwhile
	}
}

// copyRest unlocks while it copies, since the message may be huge. The link may take more of
// it meanwhile.
func (c *Conn) copyRest(m *Message) {
	rest := m.rest
	if rest.left == 0 || m.spent && m.chunks == 0 {
		return
	}
	c.unlock()
	b := mem.Get(rest.left)
	rest.read(b.Bytes())
	c.mu.Lock()
	m.Hold(b)
	m.Pieces[0] = b.Bytes()[len(b.Bytes())-m.rest.left:]
	m.Body, m.rest = m.Pieces[:1], cursor{piece: m.Pieces[0], left: m.rest.left}
}

func (c *Conn) closeChunksOut() {
	c.inLinkCount, c.scheduledSize = 0, 0
	for c.chunks.Len() > 0 {
		ch := c.chunks.Pop()
		c.freeCopy(&ch)
		if m := ch.message; m != nil {
			m.chunks--
			if m.spent {
				c.finish(m)
			}
		}
	}
}
