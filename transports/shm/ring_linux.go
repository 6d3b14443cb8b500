package shm

import (
	"errors"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
)

// The memory starts with a page of shared words, each on a line of its own. The client's ring
// follows, and then the server's.
const (
	lineSize    = 64
	controlSize = 64 << 10 // the largest page
	ringSize    = 1 << 20
	memorySize  = controlSize + 2*ringSize

	maxRecord = 32 << 10
	maxChunk  = 128 << 10
)

// An entry starts on a line with a word: its kind in the low byte, then the ring's lap, and its size
// in the high half. A word of 0 says that nothing has been written there yet. An entry that starts
// near the ring's end would not be contiguous, so kindWrap sends the reader to the start.
const (
	entryHeader = 8

	kindRecord = 1
	kindChunk  = 2
	kindWrap   = 3
	kindLoan   = 4
)

// An entry's size includes its padding. That starts a chunk on a line, where it is copied faster.
var (
	padding = [...]int{kindChunk: lineSize - entryHeader, kindLoan: 0}
	largest = [...]int{kindRecord: maxRecord, kindChunk: maxChunk, kindLoan: maxLoan}
)

var errRing = errors.New("the peer broke the protocol: it wrote nonsense to the shared memory")

// A ring is one direction, as one of its ends sees it.
type ring struct {
	data []byte
	// position counts the bytes that this end has written or read. It is never read back from
	// the shared memory.
	position uint64
	// consumed is the reader's position. parked says that the reader is not polling, and
	// starved that the writer waits for room.
	consumed, parked, starved *atomic.Uint64
	// refused has the ways in which the reader cannot take loans. The others are the writer's mark.
	refused, markAddress, markValue *atomic.Uint64
	// limit is as far as the writer knows that it may write.
	limit  uint64
	copier memcopy.Across
}

func newRing(memory []byte, number int) ring {
	const spacing = 2 * lineSize // processors fetch lines in pairs
	control, lending := memory[number*3*spacing:], memory[(6+number)*spacing:]
	return ring{
		data:     memory[controlSize+number*ringSize:][:ringSize],
		consumed: word(control, 0), parked: word(control, spacing), starved: word(control, 2*spacing), limit: ringSize,
		refused: word(lending, 0), markAddress: word(lending, 8), markValue: word(lending, 16),
	}
}

func span(size int) int { return (entryHeader + size + lineSize - 1) &^ (lineSize - 1) }

func (r *ring) offset() int { return int(r.position % ringSize) }

// lap goes in each entry, or a peer could have the same ones read for ever.
func (r *ring) lap() uint32 { return uint32(r.position/ringSize) << 8 }

// hasRoom reports whether an entry of this size can be written, with the next one's word.
func (r *ring) hasRoom(size int) bool {
	need := uint64(span(size) + lineSize)
	if rest := ringSize - r.offset(); rest < span(size) {
		need += uint64(rest)
	}
	if r.position+need > r.limit {
		r.limit = min(r.consumed.Load(), r.position) + ringSize
	}
	return r.position+need <= r.limit
}

// write adds an entry. There must be room.
func (r *ring) write(kind uint64, pieces ...[]byte) {
	size := padding[kind]
	for _, piece := range pieces {
		size += len(piece)
	}
	into := r.begin(size)[padding[kind]:]
	for _, piece := range pieces {
		into = into[r.copier.Copy(into, piece):]
	}
	r.commit(kind, size)
}

// begin returns the bytes of the next entry, which commit then shows to the reader.
func (r *ring) begin(size int) []byte {
	if rest := ringSize - r.offset(); rest < span(size) {
		r.publish(kindWrap, rest)
	}
	return r.data[r.offset()+entryHeader:][:size]
}

func (r *ring) commit(kind uint64, size int) { r.publish(kind|uint64(size)<<32, span(size)) }

func (r *ring) publish(header uint64, span int) {
	at, lap := word(r.data, r.offset()), r.lap()
	r.position += uint64(span)
	clear(r.data[r.offset():][:entryHeader]) // it may hold anything from the last lap
	at.Store(header | uint64(lap))
}

func (r *ring) hasEntry() bool { return word(r.data, r.offset()).Load() != 0 }

// next returns the next entry, or a kind of 0. Its bytes last until finish.
func (r *ring) next() (kind uint32, entry []byte, err error) {
	header := word(r.data, r.offset()).Load()
	// The kind of another lap's entry is unknown.
	kind, size, rest := uint32(header)^r.lap(), int(min(header>>32, ringSize)), ringSize-r.offset()
	switch {
	case header == 0:
		return 0, nil, nil
	case kind == kindWrap:
		r.position += uint64(rest)
		return kind, nil, nil
	case span(size) > rest, kind > kindLoan || kind == 0 || size < padding[kind] || size > padding[kind]+largest[kind]:
		return 0, nil, errRing
	}
	entry = r.data[r.offset()+entryHeader:][padding[kind]:size]
	r.position += uint64(span(size))
	return kind, entry, nil
}

// finish gives the writer the room of what has been read, and reports whether to wake it.
func (r *ring) finish() bool {
	r.consumed.Store(r.position)
	return take(r.starved)
}

// take clears a flag, and reports whether it was set. It looks first, which leaves the line shared.
func take(flag *atomic.Uint64) bool { return flag.Load() != 0 && flag.Swap(0) != 0 }
