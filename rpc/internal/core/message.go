package core

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// messageWeight is about what a Message takes besides its bytes.
const messageWeight = 5 << 10

// A Message is something to send, and the memory that encodes it. The connection that it is
// given to frees it.
type Message struct {
	Header []byte
	// Body has Size bytes, in pieces that are not empty.
	Body [][]byte
	Size int
	// Refers says that Body is partly memory which its owner needs back when the call or the
	// Send returns.
	Refers bool
	// Builder is for making Body, and Pieces is room for a Body that is made otherwise.
	Builder serde.Builder
	Pieces  [2][]byte

	held   []*mem.Buffer
	onFree []func()
	transfer
}

var messages = sync.Pool{New: func() any { return new(Message) }}

// NewMessage returns an empty message.
func NewMessage() *Message { return messages.Get().(*Message) }

// Hold takes over a reference to a buffer that Body lies in.
func (m *Message) Hold(b *mem.Buffer) { m.held = append(m.held, b) }

// OnFree has f called when the message is freed. It must not block.
func (m *Message) OnFree(f func()) { m.onFree = append(m.onFree, f) }

// Free is for a message that is not given to a connection.
func (m *Message) Free() {
	for i, f := range m.onFree {
		f()
		m.onFree[i] = nil
	}
	m.Builder.Reset()
	for i, b := range m.held {
		b.Release()
		m.held[i] = nil
	}
	if cap(m.Header) > InlineLimit {
		m.Header = nil
	}
	m.Header, m.Body, m.Size, m.Refers = m.Header[:0], nil, 0, false
	m.held, m.onFree = m.held[:0], m.onFree[:0]
	// In a list of assignments, these would be zeroed on the stack and then copied, which stalls.
	m.Pieces = [2][]byte{}
	m.transfer = transfer{}
	messages.Put(m)
}

// Own copies the pieces of the body that could change: all but those in kept, and those in
// memory from [mem.Alloc], which it holds. It reports whether any lies in kept.
func (m *Message) Own(kept []byte) (usesKept bool) {
	m.copyUnless(func(piece []byte) bool {
		_, inside := heap.OffsetIn(kept, piece)
		if inside {
			usesKept = true
			return true
		}
		b, _ := mem.FindAllocated(piece)
		if b != nil {
			m.Hold(b)
		}
		return b != nil
	})
	return usesKept
}

// copyAll is Own for a sender that may write to any of its memory at once.
func (m *Message) copyAll() { m.copyUnless(func([]byte) bool { return false }) }

func (m *Message) copyUnless(lasts func(piece []byte) bool) {
	for i := 0; i < len(m.Body); i++ {
		first, size := i, 0
		for ; i < len(m.Body) && !lasts(m.Body[i]); i++ {
			size += len(m.Body[i])
		}
		if size == 0 {
			continue
		}
		b := mem.Get(size)
		m.Hold(b)
		for j, room := first, b.Bytes(); j < i; j++ {
			n := copy(room, m.Body[j])
			m.Body[j], room = room[:n], room[n:]
		}
	}
	m.Refers = false
}

func (m *Message) large() bool { return m.Size > InlineLimit }
func (m *Message) cost() int   { return costOf(m.flags, len(m.Header), m.Size) }
func (m *Message) weight() int { return messageWeight + len(m.Header) + m.Size }

// A cursor walks the bytes of a list of pieces without changing the list.
type cursor struct {
	piece []byte   // the rest of the current piece
	rest  [][]byte // the pieces after it
	left  int
}

// next returns up to n more bytes, at least one. Some must be left.
func (c *cursor) next(n int) []byte {
	for len(c.piece) == 0 {
		c.piece, c.rest = c.rest[0], c.rest[1:]
	}
	n = min(n, len(c.piece))
	part := c.piece[:n]
	c.piece, c.left = c.piece[n:], c.left-n
	return part
}

// read fills dst. Enough must be left.
func (c *cursor) read(dst []byte) {
	for len(dst) > 0 {
		dst = dst[copy(dst, c.next(len(dst))):]
	}
}

// Received is a message that arrived.
type Received struct {
	// Header and Body belong to the garbage collector, unless Buffer is set. That holds Body and
	// maybe Header, and its one reference is the receiver's.
	Header, Body []byte
	Buffer       *mem.Buffer
	// End says that it is the peer's last.
	End bool
}
