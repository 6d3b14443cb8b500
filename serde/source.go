package serde

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

// This file ties a generated struct to the view that it was made of, its source.
//
// A field of a newer schema could be a number or an offset to any amount of data, so
// it can travel only in the message that brought it. A struct that is unchanged is
// therefore sent as its source is, and one that would lose such a field is refused.

// An Unpacker holds the state of one call of a view's Unpack, UnpackKnown or Forward.
type Unpacker struct {
	InPlace bool // vectors of numbers stay in the message, and so can be sent from it
	Known   bool // what a newer schema added is dropped

	newer bool // something of a newer schema was met
	kept  bool // the message is the copy that Keep made
}

// gone is the source of a struct that lacks fields of a table, and may outlive it.
var gone = new(Table)

// Source returns what the struct that is made of v has to remember, which is nothing
// unless v has fields that t lacks.
func (u *Unpacker) Source(t *Type, v Table) *Table {
	if u.Known || !t.lacksFieldsOf(v) {
		return nil
	}
	u.newer = true
	if u.InPlace || u.kept {
		return new(v)
	}
	return gone
}

// A Member stands for a union's member of a newer schema.
type Member struct {
	Tag int64
	// Where it lies, if the struct refers to that message.
	message *byte
	ref     uint32
}

// Is reports whether m stands for the value of v.
func (m Member) Is(v Union) bool { return v.tag != 0 && m == Member{v.tag, &v.buf[0], v.ref} }

// Member returns the placeholder for v, which holds no member that its schema knows.
// It reports false if v is empty, or is to be dropped.
func (u *Unpacker) Member(v Union) (Member, bool) {
	if u.Known || v.tag == 0 {
		return Member{}, false
	}
	u.newer = true
	if u.InPlace || u.kept {
		return Member{v.tag, &v.buf[0], v.ref}, true
	}
	return Member{Tag: v.tag}, true
}

// Bytes returns a byte vector for the struct.
func (u *Unpacker) Bytes(data []byte) []byte {
	if u.InPlace {
		return data
	}
	return bytes.Clone(data)
}

// UnpackNumbers returns a vector of numbers for the struct.
func UnpackNumbers[T Number](u *Unpacker, v Numbers[T]) []T {
	if u.InPlace {
		return v.Slice()
	}
	return v.Unpack()
}

// Keep returns a copy of v, to be unpacked in its stead, if v is a whole message in
// which u met something of a newer schema. Otherwise it returns nil.
func (u *Unpacker) Keep(t *Type, v Table) *Table {
	if !u.newer || !v.isRoot() && !v.isPrefixedRoot() {
		return nil
	}
	u.kept = true
	return new(tableFrom(slices.Concat(t.appendPieces(nil, v)...), v.pos))
}

// lacksFieldsOf reports whether v itself has a field of a newer schema.
func (t *Type) lacksFieldsOf(v Table) bool {
	if v.buf() == nil {
		return false
	}
	slots := t.Slots
	if slots == 0 && len(t.Fields) > 0 {
		slots = int(t.Fields[len(t.Fields)-1].Slot) + 1
	}
	vtable := v.buf()[v.vtable:]
	for entry := int(Slot(slots).entry()); entry < int(le.Uint16(vtable)); entry += 2 {
		if le.Uint16(vtable[entry:]) != 0 {
			return true
		}
	}
	return false
}

// SameSource reports whether a struct with the given source stands for v, provided
// that the fields which t describes are equal.
func SameSource(t *Type, source *Table, v Table) bool {
	if source == nil {
		return !t.lacksFieldsOf(v)
	}
	return source != gone && *source == v
}

// WriteSource appends the source of a struct that is unchanged, and fails the message
// if a struct would lose fields. Otherwise it reports false, and the struct writes itself.
func WriteSource(b *Builder, t *Type, source *Table, unchanged bool) (_ Offset, done bool) {
	switch {
	case unchanged:
		return WriteView(b, t, *source), true
	case source == gone || t.lacksFieldsOf(*source):
		return b.refuseNewer("a field", t.Name), true
	}
	return 0, false
}

// UnknownMember fails the message for a member that the union e lacks.
func UnknownMember(b *Builder, e *EnumType) Offset { return b.refuseNewer("a member", e.Name) }

func (b *Builder) refuseNewer(what, owner string) Offset {
	b.fail(fmt.Errorf("a received %s has %s of a newer schema, which only its whole, unchanged message can carry; "+
		"generate code from that schema, or drop what is new with UnpackKnown", owner, what))
	return 0
}

// SameFloat is ==, except that it tells the two zeros apart and takes NaN for NaN.
func SameFloat[T float32 | float64](a, b T) bool {
	return math.Float64bits(float64(a)) == math.Float64bits(float64(b))
}

// SameNumbers reports whether s holds the elements of v.
func SameNumbers[T Number](s []T, v Numbers[T]) bool {
	if littleEndian {
		return bytes.Equal(AsBytes(s), v.data)
	}
	return SameElements(s, v.Len(), func(i int) bool {
		var element [8]byte
		Store(element[:], s[i])
		return bytes.HasPrefix(v.data[i*sizeOf[T]():], element[:sizeOf[T]()])
	})
}

// SameElements reports whether s has n elements, and same holds for the index of each.
func SameElements[T any](s []T, n int, same func(i int) bool) bool {
	if len(s) != n {
		return false
	}
	for i := range s {
		if !same(i) {
			return false
		}
	}
	return true
}
