// Package payload verifies a message that has arrived, and puts its (payload) field
// where it was promised: on a page boundary, or in the caller's own buffer.
//
// A large payload usually lands there by itself, since it travels as a body of its
// own. A small one, or one from a sender that knows nothing of this, is copied.
package payload

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// ErrNoRoom is wrapped when a payload is larger than the buffer for it.
var ErrNoRoom = errors.New("the buffer of rpc.Into is too small")

// A Message is a FlatBuffer as it arrived.
type Message struct {
	// Head, if it is not nil, is all that precedes the payload, which Body then is.
	Head, Body []byte
	// Buffer, if it is not nil, holds Body and maybe Head. The methods may replace it.
	Buffer *mem.Buffer
}

// Whole returns the message in one piece.
func (m *Message) Whole() []byte {
	if m.Head != nil {
		m.move(0)
	}
	return m.Body
}

// Open verifies the message as a table of type t. Its payload goes to into, unless
// that is nil.
func (m *Message) Open(t *serde.Type, into []byte) (serde.Table, error) {
	if !t.HasPayload {
		return t.Verify(m.Whole())
	}
	if m.Head == nil && len(m.Body) > 0 && len(into) > 0 && &m.Body[0] == &into[0] {
		m.Body = bytes.Clone(m.Body) // the transport took all of it for the payload
	}
	table, err := m.verify(t)
	data := t.PayloadOf(table)
	switch {
	case len(data) == 0:
		return table, err
	case into == nil && heap.ToNextPage(data) == 0:
		return table, nil
	case into == nil:
		offset, _ := heap.OffsetIn(m.Body, data)
		m.move(len(m.Head) + offset)
		return m.verify(t)
	}
	if table, ok := t.MovePayload(table, into); ok {
		return table, nil
	}
	return serde.Table{}, fmt.Errorf("%w: it has %d bytes, and the payload %d", ErrNoRoom, len(into), len(data))
}

func (m *Message) verify(t *serde.Type) (serde.Table, error) {
	if m.Head != nil {
		if table, ok := t.VerifyParts(m.Head, m.Body); ok {
			return table, nil
		}
	}
	// It is malformed, or the sender's schema marks another field.
	return t.Verify(m.Whole())
}

// move copies the message to one piece of memory, of the kind that it is in, where
// the byte at offset starts a page.
func (m *Message) move(offset int) {
	size, old := len(m.Head)+len(m.Body), m.Buffer
	var room []byte
	if old == nil {
		room = heap.Uninitialized(size + mem.PageSize)
	} else {
		m.Buffer = mem.Get(size + mem.PageSize)
		room = m.Buffer.Bytes()
	}
	room = room[heap.ToNextPage(room[offset:]):][:size:size]
	copy(room[copy(room, m.Head):], m.Body)
	m.Head, m.Body = nil, room
	old.Release()
}
