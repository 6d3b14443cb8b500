package serde

import (
	"bytes"
	"fmt"
	"sync"
)

const (
	// referSize is the size from which a field goes by reference. Below it, a
	// copy costs less than one more entry in a gather list.
	referSize = 512

	// Chunks double from minChunk until they reach maxChunk. Only a single
	// object that needs more gets a larger one.
	minChunk = 4 << 10
	maxChunk = 256 << 10

	// What Reset keeps for the next message.
	keepBytes    = 256 << 10
	keepSegments = 1024
)

// A Builder encodes messages. The zero value is ready to use. It is not safe
// for concurrent use, and must not be copied after its first.
//
// It writes front to back, each parent before its children, into chunks that
// never move, and fills in a parent's offsets as the children are placed.
type Builder struct {
	// Invariant: chunks in use hold only zeros beyond their length, cur beyond
	// used, and the others throughout. So padding needs no writing and never
	// leaks an earlier message.
	chunks [][]byte
	active int    // chunks[:active] are in use
	cur    []byte // chunks[active-1], at its full capacity
	start  int    // cur[start:used] is the segment that is still open
	used   int
	base   int64 // cur[used] is byte base+used of the message

	segments [][]byte
	refers   bool
	prefixed bool // the message follows its size
	whole    bool // the segments are those of a view that is sent as it is
	payloads int  // see Payloads

	vtables       vtableCache
	depth, tables int
	err           error // the first failure; it cuts the rest of the walk short
}

// Build encodes m and returns segments whose concatenation is a standard
// FlatBuffer. A nil m is the empty table. No segment is empty.
//
// Strings and vectors of scalars of 512 bytes or more, and views of a whole
// message, are not copied: they become segments, and must not change while
// those are in use. The segments are read-only, and valid until the next Build
// or Reset. Build allocates only while the Builder grows.
//
// It fails if a required field is missing, or if the message would exceed
// [MaxSize], a depth of 64 tables (as any cycle does) or a million tables.
func (b *Builder) Build(m Message) ([][]byte, error) {
	b.rewind()
	return b.build(m)
}

func (b *Builder) build(m Message) ([][]byte, error) {
	if m == nil {
		m = empty{}
	}
	t := m.VerbatimType()
	header, pos := b.alloc(offsetSize+len(t.Identifier), offsetSize)
	copy(header[offsetSize:], t.Identifier)
	le.PutUint32(header, uint32(m.VerbatimWrite(b)-pos))

	if !b.fits(0) {
		err := fmt.Errorf("cannot build %s: %w", t.Name, b.err)
		b.rewind()
		return nil, err
	}
	if !b.whole {
		b.cut()
	}
	return b.segments, nil
}

// Refers reports whether any segment of the last Build is the caller's memory.
func (b *Builder) Refers() bool { return b.refers }

// Reset invalidates the last Build's segments and drops all references to the
// caller's memory. It keeps at most about 300 KiB for reuse.
func (b *Builder) Reset() {
	b.rewind()
	if cap(b.segments) > keepSegments {
		b.segments = nil
	}
	total := 0
	for i, c := range b.chunks {
		total += cap(c)
		if total > keepBytes {
			b.dropChunks(i)
			break
		}
	}
}

// dropChunks lets go of all but n chunks, and of what rewind left pointing at them.
func (b *Builder) dropChunks(n int) {
	clear(b.chunks[n:])
	clear(b.segments[:cap(b.segments)])
	clear(b.vtables.recent[:])
	b.chunks, b.active, b.cur = b.chunks[:n], 0, nil
}

// rewind empties the message and keeps all of the Builder's own memory.
func (b *Builder) rewind() {
	if b.size() == 0 {
		return
	}
	clear(b.cur[:b.used])
	if b.active > 1 {
		for _, c := range b.chunks[:b.active-1] {
			clear(c)
		}
		b.active, b.cur = 1, b.chunks[0][:cap(b.chunks[0])]
	}
	if b.refers {
		clear(b.segments)
		b.whole, b.payloads = false, 0
	}
	b.vtables.added = 0
	b.start, b.used, b.base = 0, 0, 0
	b.segments, b.refers, b.prefixed = b.segments[:0], false, false
	b.depth, b.tables, b.err = 0, 0, nil
}

func (b *Builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *Builder) size() int64 { return b.base + int64(b.used) }

// fits reports whether nothing has failed and n more bytes are within MaxSize.
func (b *Builder) fits(n int64) bool {
	if b.size()+n > MaxSize {
		b.fail(ErrTooLarge)
	}
	return b.err == nil
}

// alloc pads the message, appends n contiguous zero bytes, and returns them and
// their position. Tables and vectors start with four bytes of header, and it is
// what follows those that gets the alignment.
func (b *Builder) alloc(n, align int) ([]byte, Offset) {
	pos := b.size()
	pad := int(-(pos + offsetSize)) & (align - 1)
	if pad+n > len(b.cur)-b.used {
		b.nextChunk(pad + n)
	}
	b.used += pad + n
	return b.cur[b.used-n : b.used], Offset(pos) + Offset(pad)
}

// nextChunk continues the message in a chunk of at least n bytes.
func (b *Builder) nextChunk(n int) {
	if b.active > 0 {
		b.cut()
		b.chunks[b.active-1] = b.cur[:b.used]
	}
	i := b.active
	for i < len(b.chunks) && cap(b.chunks[i]) < n {
		i++
	}
	if i == len(b.chunks) {
		size := min(max(2*len(b.cur), minChunk), maxChunk)
		b.chunks = append(b.chunks, make([]byte, 0, max(size, n)))
	}
	c := b.chunks[i]
	if i != b.active {
		b.chunks[i], b.chunks[b.active] = b.chunks[b.active], c
	}
	b.active++
	b.base, b.cur, b.start, b.used = b.size(), c[:cap(c)], 0, 0
}

// cut closes the open segment.
func (b *Builder) cut() {
	if b.used > b.start {
		b.segments = append(b.segments, b.cur[b.start:b.used:b.used])
		b.start = b.used
	}
}

// refer makes the caller's data the next bytes of the message.
func (b *Builder) refer(data []byte) {
	b.cut()
	b.segments = append(b.segments, data[:len(data):len(data)])
	b.base += int64(len(data))
	b.refers = true
}

// empty is the table that a nil Message stands for.
type empty struct{}

var emptyType = &Type{Name: "the empty table"}

func (empty) VerbatimType() *Type             { return emptyType }
func (empty) VerbatimWrite(b *Builder) Offset { return WriteView(b, emptyType, Table{}) }

var builders = sync.Pool{New: func() any { return new(Builder) }}

// Marshal returns m as a standard FlatBuffer, in one new slice that shares no memory
// with m. It is for files and tests, since calls encode their own messages. It fails as
// [Builder.Build] does.
func Marshal(m Message) ([]byte, error) {
	b := builders.Get().(*Builder)
	defer builders.Put(b)
	defer b.Reset()
	segments, err := b.Build(m)
	if err != nil {
		return nil, err
	}
	return bytes.Join(segments, nil), nil
}
