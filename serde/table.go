package serde

import "slices"

// A Table is a table in a buffer that passed [Type.Verify]. It is small, and
// is passed by value. In the zero Table every field is absent.
//
// Its accessors trust that they are asked for a slot as the verified Type
// describes it, which generated views guarantee.
type Table struct {
	message extent
	// payload, if it is not nil, is where the root's only (payload) field is to be read or, if
	// that has no size, an elsewhere.
	payload     *byte
	pos, vtable uint32
}

// follow returns the position that the offset at pos refers to.
func follow(buf []byte, pos uint32) uint32 { return pos + le.Uint32(buf[pos:]) }

// tableAt returns the table that the offset at pos refers to.
func tableAt(buf []byte, pos uint32) Table { return tableFrom(buf, follow(buf, pos)) }

// tableFrom returns the table that starts at pos.
func tableFrom(buf []byte, pos uint32) Table {
	// The distance to the vtable is signed; wrapping around subtracts it.
	return Table{message: extentOf(buf), pos: pos, vtable: pos - le.Uint32(buf[pos:])}
}

// elementsAt returns the elements, of size bytes each, of the vector or string
// that the offset at pos refers to. Appending to them leaves buf alone.
func elementsAt(buf []byte, pos uint32, size int) []byte {
	pos = follow(buf, pos)
	n := int(le.Uint32(buf[pos:])) * size
	return buf[pos+offsetSize:][:n:n]
}

// field returns the position of a field, or 0 if it is absent.
func (t Table) field(slot Slot) uint32 {
	vtable, entry := t.buf()[t.vtable:], slot.entry()
	if len(vtable) < 2 || entry >= uint32(le.Uint16(vtable)) {
		return 0
	}
	if off := le.Uint16(vtable[entry:]); off != 0 {
		return t.pos + uint32(off)
	}
	return 0
}

// isRoot reports whether t, which is not zero, is its whole message. Offsets
// only lead forward, so no nested table shares the root's position.
//
// A size prefix, taken for an offset, leads to the last four bytes. A table
// there has no fields to keep, so it need never count as a root.
func (t Table) isRoot() bool {
	return t.pos == follow(t.buf(), 0) && int(t.pos)+offsetSize < len(t.buf())
}

// isPrefixedRoot reports whether t, which is not zero, is all of a size-prefixed message.
func (t Table) isPrefixedRoot() bool {
	buf := t.buf()
	return int(le.Uint32(buf))+offsetSize == len(buf) && t.pos == follow(buf, offsetSize)
}

// Has reports whether a field is present.
func (t Table) Has(slot Slot) bool { return t.field(slot) != 0 }

// Get returns a number field, or def if it is absent.
func Get[T Number](t Table, slot Slot, def T) T {
	if pos := t.field(slot); pos != 0 {
		return Load[T](t.buf()[pos:])
	}
	return def
}

// Bool returns a bool field, or def if it is absent.
func (t Table) Bool(slot Slot, def bool) bool {
	if pos := t.field(slot); pos != 0 {
		return t.buf()[pos] != 0
	}
	return def
}

// Bytes returns a string or byte vector in place, or nil if it is absent.
func (t Table) Bytes(slot Slot) []byte { return t.elements(slot, 1) }

// BytesOr is like Bytes, but returns a copy of def if the field is absent.
func (t Table) BytesOr(slot Slot, def string) []byte {
	if pos := t.field(slot); pos != 0 {
		return elementsAt(t.buf(), pos, 1)
	}
	return []byte(def)
}

// Nested returns the root of a nested FlatBuffer, or the zero Table if it is absent.
func (t Table) Nested(slot Slot) Table {
	if buf := t.Bytes(slot); buf != nil {
		return tableAt(buf, 0)
	}
	return Table{}
}

func (t Table) elements(slot Slot, size int) []byte {
	if pos := t.field(slot); pos != 0 {
		return elementsAt(t.buf(), pos, size)
	}
	return nil
}

// Table returns a table field, or the zero Table if it is absent.
func (t Table) Table(slot Slot) Table {
	if pos := t.field(slot); pos != 0 {
		return tableAt(t.buf(), pos)
	}
	return Table{}
}

// GetStruct returns a struct field as load decodes it, or zero if it is absent.
func GetStruct[S any](t Table, slot Slot, load func([]byte) S) (s S) {
	if pos := t.field(slot); pos != 0 {
		return load(t.buf()[pos:])
	}
	return s
}

// Position returns the buffer that t lies in and its place there, which is what
// the Init method of a type that flatc generates takes. The zero Table has none.
// A message whose payloads arrived apart from the rest is joined in a new buffer.
func (t Table) Position() (buf []byte, pos uint32) {
	if cut := t.cut(); cut != nil {
		return slices.Concat(appendCut([][]byte{t.buf()}, cut)...), t.pos
	}
	return t.buf(), t.pos
}
