package collective

import (
	"encoding/json"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// An outbox is the sending half of a peer.
type outbox struct {
	// records have yet to be taken by the link, which has had recordsTaken before them.
	records      ring.Queue[*mem.Buffer]
	recordsTaken uint64
	// Of chunks, the link has taken the first chunksTaken and not finished with them. It has
	// finished with chunksSent before them, and is offered no more once it is detached.
	chunks      ring.Queue[chunk]
	chunksTaken int
	chunksSent  uint64
	detached    bool
	// spent is the cost of all data that was sent, and repaid of what the peer has consumed.
	spent, repaid uint32
}

type chunk struct {
	// data is the caller's memory, which a step of the current schedule sends.
	data []byte
	// after is how many records must be taken first, since the last of them announces it.
	after  uint64
	sealed *mem.Buffer
}

// write queues a frame.
func (p *peer) write(h header, payload []byte) {
	if p.cause != nil {
		return
	}
	h.consumed, p.reported = p.consumed, p.consumed
	record := mem.Get(headerSize + len(payload) + p.overhead)
	h.put(record.Bytes())
	copy(record.Bytes()[headerSize:], payload)
	p.records.Push(record)
	if p.setPending(transports.Records, true) {
		p.link.Wake()
	}
}

func (p *peer) writeNote(n note) {
	text, _ := json.Marshal(n) // it has only plain fields
	for len(text) > 0 {
		size := min(len(text), p.recordRoom)
		p.write(header{kind: frameNote, size: uint32(len(text) - size)}, text[:size])
		text = text[size:]
	}
}

// writeData queues the start of a message, if there is credit, and returns its size.
func (p *peer) writeData(message []byte) (n int, ok bool) {
	n = min(len(message), p.chunkRoom)
	inline := len(message) <= min(p.recordRoom, maxInline)
	if inline {
		n = len(message)
	}
	if int(p.spent-p.repaid)+n+frameCost > window {
		return 0, false
	}
	p.spent += uint32(n + frameCost)
	if inline {
		p.write(header{kind: frameData, signature: p.c.signature}, message)
		return n, true
	}
	p.write(header{kind: frameChunk, signature: p.c.signature, size: uint32(n)}, nil)
	p.chunks.Push(chunk{data: message[:n], after: p.recordsTaken + uint64(p.records.Len())})
	p.c.lent = append(p.c.lent, loan{p, message[:n]})
	return n, true
}

func (p *peer) offerChunk() {
	p.setPending(transports.Chunks, !p.detached && p.chunksTaken < p.chunks.Len() && p.chunks.At(p.chunksTaken).after <= p.recordsTaken)
}

// NextRecord implements [transports.Endpoint].
func (p *peer) NextRecord() *mem.Buffer {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if p.records.Len() == 0 {
		return nil
	}
	record := p.records.Pop()
	p.recordsTaken++
	p.setPending(transports.Records, p.records.Len() > 0)
	p.offerChunk()
	if b := record.Bytes(); p.recordSealer != nil {
		p.recordSealer.Seal(b, b[:len(b)-p.overhead])
	}
	return record
}

// NextChunk implements [transports.Endpoint].
func (p *peer) NextChunk(pieces [][]byte) ([][]byte, bool) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if p.Pending()&transports.Chunks == 0 {
		return pieces, false
	}
	ch := p.chunks.At(p.chunksTaken)
	p.chunksTaken++
	p.offerChunk()
	if p.chunkSealer == nil {
		return append(pieces, ch.data), true
	}
	ch.sealed = mem.Get(len(ch.data) + p.overhead)
	p.chunkSealer.Seal(ch.sealed.Bytes(), ch.data)
	return append(pieces, ch.sealed.Bytes()), true
}

// ChunkSent implements [transports.Endpoint].
func (p *peer) ChunkSent() {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	p.chunksTaken--
	p.chunksSent++
	p.popChunk()
	p.c.advance()
}

func (p *peer) popChunk() {
	p.chunks.Pop().sealed.Release()
	i := slices.IndexFunc(p.c.lent, func(l loan) bool { return l.to == p })
	p.c.lent = slices.Delete(p.c.lent, i, i+1)
}

func (p *peer) dropUnsent() {
	for p.records.Len() > 0 {
		p.records.Pop().Release()
	}
	for p.chunks.Len() > 0 {
		p.popChunk()
	}
}
