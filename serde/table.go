package serde

// A Table is a table in a buffer that passed [Type.Verify]. It is small, and
// is passed by value. In the zero Table every field is absent.
//
// Its accessors trust that they are asked for a slot as the verified Type
// describes it, which generated views guarantee.
type Table struct {
	buf         []byte // the whole message
	pos, vtable uint32
}

// follow returns the position that the offset at pos refers to.
func follow(buf []byte, pos uint32) uint32 { return pos + le.Uint32(buf[pos:]) }

// tableAt returns the table that the offset at pos refers to.
func tableAt(buf []byte, pos uint32) Table {
	pos = follow(buf, pos)
	// The distance to the vtable is signed; wrapping around subtracts it.
	return Table{buf, pos, pos - le.Uint32(buf[pos:])}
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
	vtable, entry := t.buf[t.vtable:], slot.entry()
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
func (t Table) isRoot() bool { return t.pos == follow(t.buf, 0) }

// Has reports whether a field is present.
func (t Table) Has(slot Slot) bool { return t.field(slot) != 0 }

// Get returns a number field, or def if it is absent.
func Get[T Number](t Table, slot Slot, def T) T {
	if pos := t.field(slot); pos != 0 {
		return Load[T](t.buf[pos:])
	}
	return def
}

// Bool returns a bool field, or def if it is absent.
func (t Table) Bool(slot Slot, def bool) bool {
	if pos := t.field(slot); pos != 0 {
		return t.buf[pos] != 0
	}
	return def
}

// Bytes returns a string or byte vector in place, or nil if it is absent.
func (t Table) Bytes(slot Slot) []byte { return t.elements(slot, 1) }

func (t Table) elements(slot Slot, size int) []byte {
	if pos := t.field(slot); pos != 0 {
		return elementsAt(t.buf, pos, size)
	}
	return nil
}

// Table returns a table field, or the zero Table if it is absent.
func (t Table) Table(slot Slot) Table {
	if pos := t.field(slot); pos != 0 {
		return tableAt(t.buf, pos)
	}
	return Table{}
}

// GetStruct returns a struct field as load decodes it, or zero if it is absent.
func GetStruct[S any](t Table, slot Slot, load func([]byte) S) (s S) {
	if pos := t.field(slot); pos != 0 {
		return load(t.buf[pos:])
	}
	return s
}

// A Union is a union field of a table. The zero Union is empty.
type Union struct {
	// The value is followed only when a known member is asked for, because the
	// verifier cannot check a member of a newer schema.
	parent Table
	slot   Slot
}

// Union returns the union field whose value is in slot.
func (t Table) Union(slot Slot) Union { return Union{t, slot} }

// Tag returns the number of the member that u holds, or 0 for none.
func (u Union) Tag() uint8 { return Get[uint8](u.parent, u.slot-1, 0) }

// Table returns u's value, if it is the member with the given tag.
func (u Union) Table(tag uint8) (Table, bool) {
	if u.Tag() != tag {
		return Table{}, false
	}
	return u.parent.Table(u.slot), true
}
