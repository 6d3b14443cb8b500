package collective

import (
	"encoding/json"
	"errors"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A note may have maxNote bytes. A peer of a known rank may add maxTarget for each rank, for a roster.
const maxNote, maxTarget = 4 << 10, 512

// An inbox is the receiving half of a peer.
type inbox struct {
	// arrivals has the data that the schedule has yet to use, in the order of its frames.
	// The oldest is number used.
	arrivals ring.Queue[arrival]
	used     uint64
	// landings has the numbers of those whose chunks have yet to land. The link knows where
	// the first placed go, and chunksLanded came before them. inPlace says that the first goes to the
	// caller's vector.
	landings     ring.Queue[uint64]
	placed       int
	chunksLanded uint64
	inPlace      bool
	// These count costs: of all data that has come, of what was used, and of what the peer knows to be.
	received, consumed, reported uint32
	// note is the start of one.
	note []byte
}

type arrival struct {
	size   int
	landed bool
	// buffer is nil if a chunk lands in the caller's vector.
	buffer *mem.Buffer
}

// errLeft ends a link whose peer has asked for that.
var errLeft = errors.New("it closed its Comm")

// Receive implements [transports.Endpoint].
func (p *peer) Receive(record []byte) (err error) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.recordSealer != nil {
		record, err = p.recordSealer.Open(record)
		if err != nil {
			return err
		}
	}
	var h header
	if !h.parse(record) || p.rank == unknown && h.kind != frameNote || h.consumed-p.repaid > p.spent-p.repaid {
		return violation("it sent a frame that makes no sense")
	}
	p.repaid = h.consumed
	switch payload := record[headerSize:]; h.kind {
	case frameNote:
		err = p.receiveNote(payload, h.size == 0)
	case frameClaim:
		c.claim(&h.signature, p.rank)
	case frameData, frameChunk:
		err = p.receiveData(&h, payload)
	}
	if c.parked {
		c.notify()
	}
	c.advance()
	return err
}

func (p *peer) receiveData(h *header, payload []byte) error {
	c, size := p.c, len(payload)
	if h.kind == frameChunk {
		size = int(h.size)
	}
	p.received += uint32(size + frameCost)
	if p.received-p.reported > window || h.kind == frameChunk && (size < 1 || size > p.chunkRoom) {
		return violation("it may not send %d bytes", size)
	}
	c.claim(&h.signature, p.rank)
	switch {
	case h.kind == frameChunk:
		p.landings.Push(p.used + uint64(p.arrivals.Len()))
		p.arrivals.Push(arrival{size: size})
		if p.setPending(transports.Landings, true) {
			p.link.Wake()
		}
	case p.arrivals.Len() == 0 && c.expects(p):
		c.use(p, payload, size)
	default:
		buffer := mem.Get(size)
		copy(buffer.Bytes(), payload)
		p.arrivals.Push(arrival{size, true, buffer})
	}
	return nil
}

// NextLanding implements [transports.Endpoint].
func (p *peer) NextLanding() (into []byte, owner *mem.Buffer) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.placed == p.landings.Len() {
		return nil, nil
	}
	index := int(*p.landings.At(p.placed) - p.used)
	p.placed++
	p.setPending(transports.Landings, p.placed < p.landings.Len())
	a := p.arrivals.At(index)
	if index == 0 && p.chunkSealer == nil && c.expects(p) && !c.receive.Reduce && a.size <= len(c.receive.rest) {
		p.inPlace = true
		return c.receive.rest[:a.size], nil
	}
	a.buffer = p.alloc(a.size + p.overhead)
	return a.buffer.Bytes()[:a.size+p.overhead], a.buffer
}

// Landed implements [transports.Endpoint].
func (p *peer) Landed(n int) error {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if p.placed == 0 {
		return violation("a chunk came that had no landing")
	}
	p.placed--
	p.chunksLanded++
	p.inPlace = false
	a := p.arrivals.At(int(p.landings.Pop() - p.used))
	if n != a.size+p.overhead {
		return violation("it sent a chunk of %d bytes, and announced %d", n, a.size+p.overhead)
	}
	if p.chunkSealer != nil {
		if _, err := p.chunkSealer.Open(a.buffer.Bytes()[:n]); err != nil {
			return err
		}
	}
	a.landed = true
	p.c.advance()
	return p.leaving()
}

// Consume adds a chunk from where it lies in shared memory, if that is due, which spares a copy.
func (p *peer) Consume(chunk []byte) (used bool, err error) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	oldest := p.placed == 0 && p.landings.Len() > 0 && *p.landings.At(0) == p.used
	if !oldest || p.chunkSealer != nil || !c.expects(p) || !c.receive.Reduce || p.arrivals.At(0).size != len(chunk) {
		return false, nil
	}
	p.landings.Skip()
	p.arrivals.Skip()
	p.chunksLanded++
	p.used++
	p.setPending(transports.Landings, p.landings.Len() > 0)
	c.use(p, chunk, len(chunk))
	c.advance()
	return true, p.leaving()
}

// leaving returns errLeft once all that a closing peer has sent is here.
func (p *peer) leaving() error {
	if p.finished > 0 && p.landings.Len() == 0 {
		return errLeft
	}
	return nil
}

// useArrival gives the oldest arrival to the schedule, if it is complete.
func (p *peer) useArrival() bool {
	if p.arrivals.Len() == 0 || !p.arrivals.At(0).landed {
		return false
	}
	a := p.arrivals.Pop()
	p.used++
	var data []byte
	if a.buffer != nil {
		data = a.buffer.Bytes()[:a.size]
	}
	p.c.use(p, data, a.size)
	a.buffer.Release()
	return true
}

// repay gives the peer credit for a frame.
func (p *peer) repay(size int) {
	p.consumed += uint32(size + frameCost)
	if p.consumed-p.reported >= creditStep {
		p.write(header{kind: frameCredit}, nil)
	}
}

func (p *peer) receiveNote(part []byte, last bool) error {
	limit := maxNote
	if p.rank != unknown {
		limit += p.c.size * maxTarget
	}
	if len(p.note)+len(part) > limit {
		return violation("it sent a note of more than %d bytes", limit)
	}
	p.note = append(p.note, part...)
	if !last {
		return nil
	}
	var n note
	err := json.Unmarshal(p.note, &n)
	p.note = nil
	switch {
	case err != nil:
		return violation("%w", err)
	case n.Failure == nil && n.Finished == nil && n.Inquiry == nil && !n.Alive:
		select {
		case p.replies <- n:
			return nil
		default:
			return violation("it spoke out of turn")
		}
	case !p.admitted():
		p.failure = n.Failure
		return errors.New("it has not joined")
	}
	return p.c.hear(p, &n)
}
