package serde

import (
	"bytes"
	"fmt"
	"io"
)

// This file handles messages as files and other libraries hold them.

// HasIdentifier reports whether the message in buf has t's file identifier, or t
// has none. For a size-prefixed message, pass what follows the prefix.
func (t *Type) HasIdentifier(buf []byte) bool {
	return t.Identifier == "" || len(buf) >= offsetSize && bytes.HasPrefix(buf[offsetSize:], stringBytes(t.Identifier))
}

// MarshalSizePrefixed is like [Marshal], but starts with four bytes that count
// the rest. The length is a multiple of 8, so messages can follow one another.
func MarshalSizePrefixed(m Message) ([]byte, error) {
	b := builders.Get().(*Builder)
	defer builders.Put(b)
	defer b.Reset()
	b.alloc(offsetSize, offsetSize) // alignment counts from the prefix
	b.prefixed = true
	segments, err := b.build(m)
	if err != nil {
		return nil, err
	}
	padding := -b.size() & 7
	if !b.fits(padding) {
		return nil, b.err
	}
	buf := bytes.Join(append(segments, make([]byte, padding)), nil)
	le.PutUint32(buf, uint32(len(buf)-offsetSize))
	return buf, nil
}

// VerifySizePrefixed is like [Type.Verify] for the size-prefixed message at the
// start of buf. It also returns what follows that message. If buf ends before
// the message does, the error matches [io.ErrUnexpectedEOF].
func (t *Type) VerifySizePrefixed(buf []byte) (_ Table, rest []byte, _ error) {
	size := int64(offsetSize)
	if len(buf) >= offsetSize {
		size += int64(le.Uint32(buf))
	}
	switch {
	case size > int64(len(buf)):
		return Table{}, nil, fmt.Errorf("invalid %s: it needs %d bytes with its size prefix, and has %d: %w", t.Name, size, len(buf), io.ErrUnexpectedEOF)
	case size < offsetSize+minSize:
		return Table{}, nil, t.badSize(int(size) - offsetSize)
	case le.Uint32(buf[offsetSize:]) == 0:
		return Table{}, nil, t.invalid(faultf("offset at byte %d refers to itself", offsetSize))
	}
	table, err := t.verifyAt(buf[:size], offsetSize+int64(le.Uint32(buf[offsetSize:])))
	if err != nil {
		return Table{}, nil, err
	}
	return table, buf[size:], nil
}

// FromUpstream checks a table of github.com/google/flatbuffers/go and returns a
// view of the same bytes, which can be sent:
//
//	req, err := serde.FromUpstream[kv.PutRequestView](theirs.Table())
//
// The bytes of a finished builder need only the generated Verify function.
func FromUpstream[V interface {
	View
	Message
}, Pos ~uint32, T ~struct {
	Bytes []byte
	Pos   Pos
}](table T) (V, error) {
	theirs := struct {
		Bytes []byte
		Pos   Pos
	}(table)
	t, err := V{}.VerbatimType().verifyAt(theirs.Bytes, int64(theirs.Pos))
	return V(t), err
}

// verifyAt checks the table at pos, which need not be the root of buf.
func (t *Type) verifyAt(buf []byte, pos int64) (Table, error) {
	if len(buf) < minSize || len(buf) > MaxSize {
		return Table{}, t.badSize(len(buf))
	}
	v := newVerifier(buf)
	if pos == 0 {
		return Table{}, t.invalid(faultf("no table can be at byte 0"))
	}
	if !v.holds(pos, offsetSize, offsetSize) {
		return Table{}, t.invalid(v.misplaced("table", pos, offsetSize, offsetSize))
	}
	if bad := v.table(t, pos); bad != nil {
		return Table{}, t.invalid(bad)
	}
	return tableFrom(buf[:len(buf):len(buf)], uint32(pos)), nil
}
