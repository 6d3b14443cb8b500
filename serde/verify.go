package serde

import "fmt"

// minSize is the size of a message that is an empty table: the root offset,
// the offset to the vtable, and the vtable's two sizes.
const minSize = 12

// Several offsets may refer to one object, so a small message can stand for a
// huge tree. The verifier counts an object's bytes each time it is reached, and
// refuses a message that sharing enlarges by more than both of these allow.
// That bounds its own time and the cost of everything that walks a view.
const (
	sharingFactor = 1024
	sharingBytes  = 64 << 20

	// Unpack makes room for all of a table's fields, present or not. So a table
	// that only sharing can account for also counts for each field of its type.
	minTableSize  = 2 * offsetSize // with the offset to it
	unpackedField = 16
)

// Verify checks that buf holds a table of type t and returns it. The Table
// refers to buf, which must not change while it is in use.
//
// The checks are those of the C++ verifier: bounds, alignment, required fields, string
// terminators, unions and nested FlatBuffers. Alignment is judged from the start of buf,
// whose address does not matter. Fields that t lacks, and the file identifier, are ignored.
//
// Unlike C++, Verify does not look inside a FlexBuffer, refuses an element of a vector
// that refers to itself, and applies its limits to a message and those nested in it
// together. It also refuses a message that shared offsets expand by more than 1024 times
// its size, or by more than 64 MiB.
//
// Verify allocates only to report an error, and its time does not depend on the
// length of strings or of vectors of scalars and structs.
func (t *Type) Verify(buf []byte) (Table, error) {
	if len(buf) < minSize || len(buf) > MaxSize {
		return Table{}, t.badSize(len(buf))
	}
	v := newVerifier(buf)
	pos, ok := v.follow(0)
	if !ok {
		return Table{}, t.invalid(v.badOffset("table", 0, pos))
	}
	if bad := v.table(t, pos); bad != nil {
		return Table{}, t.invalid(bad)
	}
	return tableFrom(buf[:len(buf):len(buf)], uint32(pos)), nil
}

func (t *Type) badSize(n int) error {
	if n > MaxSize {
		return fmt.Errorf("invalid %s: %w", t.Name, ErrTooLarge)
	}
	return t.invalid(tooShort(n))
}

func (t *Type) invalid(f *fault) error { return fmt.Errorf("invalid %s: %v", t.Name, f) }

func tooShort(n int) *fault {
	return faultf("%d bytes are too few for a FlatBuffer, which has at least %d", n, minSize)
}

// A verifier walks one message. Its positions are int64 so that no sum of
// 32-bit values from the wire can overflow.
type verifier struct {
	buf           []byte
	depth, tables int
	unshared      int   // tables that the message has yet room for without sharing
	budget        int64 // bytes that may yet be reached
	// parts, if it is set, has the payloads that follow buf, for a table at the depth root.
	parts *[]Part
	root  int
	align uint32 // the largest force_align of the vectors met
}

// newVerifier is inlined, and fills the verifier in place: a copy would wait for its stores.
func newVerifier(buf []byte) *verifier {
	v, n := new(verifier), int64(len(buf))
	v.buf, v.unshared, v.budget = buf, len(buf)/minTableSize, n+min(n*sharingFactor, sharingBytes)
	return v
}

// holds reports whether the message has size aligned bytes at pos.
func (v *verifier) holds(pos, size, align int64) bool {
	return pos >= 0 && pos&(align-1) == 0 && pos+size <= int64(len(v.buf))
}

// misplaced explains why holds reported false.
func (v *verifier) misplaced(what string, pos, size, align int64) *fault {
	if v.holds(pos, size, 1) {
		return faultf("%s at byte %d is not aligned to %d", what, pos, align)
	}
	return faultf("%s of %d bytes at byte %d lies outside the %d-byte message", what, size, pos, len(v.buf))
}

// follow checks the offset at ref, which is within the message, and returns
// the position of the object that it refers to. Every object starts with four
// aligned bytes.
func (v *verifier) follow(ref int64) (pos int64, ok bool) {
	pos = ref + int64(le.Uint32(v.buf[ref:]))
	return pos, pos != ref && pos%offsetSize == 0 && pos+offsetSize <= int64(len(v.buf))
}

// badOffset explains why follow reported false.
func (v *verifier) badOffset(what string, ref, pos int64) *fault {
	if pos == ref {
		return faultf("offset at byte %d refers to itself", ref)
	}
	return v.misplaced(what, pos, offsetSize, offsetSize)
}

// spend counts n more bytes as reached.
func (v *verifier) spend(n int64) *fault {
	v.budget -= n
	if v.budget < 0 {
		return v.overspent()
	}
	return nil
}

func (v *verifier) overspent() *fault {
	return faultf("shared offsets expand the %d-byte message beyond %d bytes; share less", len(v.buf), newVerifier(v.buf).budget)
}

// child checks the table that the offset at ref refers to.
func (v *verifier) child(t *Type, ref int64) *fault {
	pos, ok := v.follow(ref)
	if !ok {
		return v.badOffset("table", ref, pos)
	}
	return v.table(t, pos)
}

// table checks the table at pos, where the message has four aligned bytes.
func (v *verifier) table(t *Type, pos int64) (bad *fault) {
	v.depth++
	if v.depth > maxDepth {
		return faultf("tables nest more than %d deep", maxDepth)
	}
	v.tables++
	if v.tables > maxTables {
		return faultf("message has more than %d tables", maxTables)
	}
	vpos := pos - int64(int32(le.Uint32(v.buf[pos:])))
	if !v.holds(vpos, 2, 2) {
		return v.misplaced("vtable", vpos, 2, 2)
	}
	vsize := int64(le.Uint16(v.buf[vpos:]))
	if vsize%2 != 0 {
		return faultf("vtable at byte %d has the odd size %d", vpos, vsize)
	}
	if !v.holds(vpos, vsize, 2) {
		return v.misplaced("vtable", vpos, vsize, 2)
	}
	vtable := v.buf[vpos : vpos+vsize]

	reached := int64(offsetSize)
	v.unshared--
	if v.unshared < 0 {
		reached += unpackedField * int64(len(t.Fields))
	}
	for i := range t.Fields {
		f := &t.Fields[i]
		var off int64
		if entry := int(f.Slot.entry()); entry < len(vtable) {
			off = int64(le.Uint16(vtable[entry:]))
		}
		if off == 0 {
			if f.Required {
				return faultf("is required but missing").in(f.Name)
			}
			if f.Kind == KindUnion {
				bad = absentUnion(f, tableFrom(v.buf, uint32(pos)))
				if bad != nil {
					return bad.in(f.Name)
				}
			}
			continue
		}
		size, align := f.layout()
		if !v.holds(pos+off, int64(size), int64(align)) {
			return v.misplaced("value", pos+off, int64(size), int64(align)).in(f.Name)
		}
		reached += int64(size)
		switch {
		case f.Kind == KindUnion:
			bad = v.union(f, tableFrom(v.buf, uint32(pos)))
		case f.Vector:
			bad = v.vector(f, pos+off)
		case f.Kind == KindString:
			bad = v.string(pos + off)
		case f.Kind == KindTable:
			bad = v.child(f.Table, pos+off)
		}
		if bad != nil {
			return bad.in(f.Name)
		}
	}
	v.depth--
	return v.spend(reached)
}

func (v *verifier) string(ref int64) *fault {
	pos, ok := v.follow(ref)
	if !ok {
		return v.badOffset("string", ref, pos)
	}
	size := offsetSize + int64(le.Uint32(v.buf[pos:])) + 1
	if !v.holds(pos, size, 1) {
		return v.misplaced("string", pos, size, 1)
	}
	if v.buf[pos+size-1] != 0 {
		return faultf("string at byte %d lacks its terminating zero", pos)
	}
	return v.spend(size)
}

func (v *verifier) vector(f *Field, ref int64) (bad *fault) {
	pos, ok := v.follow(ref)
	v.align = max(v.align, f.Align)
	if !ok {
		if v.findPart(f, pos) {
			return nil
		}
		return v.badOffset("vector", ref, pos)
	}
	n := int64(le.Uint32(v.buf[pos:]))
	each, _ := f.Kind.Layout(f.Struct)
	size := offsetSize + n*int64(each)
	if !v.holds(pos, size, 1) {
		if v.findPart(f, pos) {
			return nil
		}
		return v.misplaced("vector", pos, size, 1)
	}
	if f.Kind == KindUint8 && f.Table != nil {
		return v.nested(f.Table, v.buf[pos+offsetSize:pos+size])
	}
	bad = v.spend(size)
	if bad != nil || f.Kind != KindString && f.Kind != KindTable {
		return bad
	}
	for i := range n {
		pos += offsetSize
		if f.Kind == KindString {
			bad = v.string(pos)
		} else {
			bad = v.child(f.Table, pos)
		}
		if bad != nil {
			return bad.at(i)
		}
	}
	return nil
}
