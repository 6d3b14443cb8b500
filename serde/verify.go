package serde

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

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
)

// Verify checks that buf holds a table of type t and returns it. The Table
// refers to buf, which must not change while it is in use.
//
// The checks are those of the C++ verifier, plus a bound on what shared
// offsets expand to. Alignment is judged from the start of buf, whose address
// does not matter. Fields that t lacks, and the file identifier, are ignored.
// Verify allocates only to report an error, and its time does not depend on the
// length of strings or of vectors of scalars and structs.
func (t *Type) Verify(buf []byte) (Table, error) {
	if len(buf) < minSize {
		return Table{}, fmt.Errorf("invalid %s: %d bytes are too few for a FlatBuffer, which has at least %d", t.Name, len(buf), minSize)
	}
	if len(buf) > MaxSize {
		return Table{}, fmt.Errorf("invalid %s: %w", t.Name, ErrTooLarge)
	}
	v := newVerifier(buf)
	if f := v.table(t, 0); f != nil {
		return Table{}, fmt.Errorf("invalid %s: %v", t.Name, f)
	}
	return tableAt(buf[:len(buf):len(buf)], 0), nil
}

// A verifier walks one message. Its positions are int64 so that no sum of
// 32-bit values from the wire can overflow.
type verifier struct {
	buf           []byte
	depth, tables int
	budget        int64 // bytes that may yet be reached
}

func newVerifier(buf []byte) verifier {
	n := int64(len(buf))
	return verifier{buf: buf, budget: n + min(n*sharingFactor, sharingBytes)}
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

// follow checks the offset at pos, which is within the message, and returns
// the position of the object that it refers to. Every object starts with four
// aligned bytes.
func (v *verifier) follow(what string, pos int64) (int64, *fault) {
	off := int64(le.Uint32(v.buf[pos:]))
	if off == 0 {
		return 0, faultf("offset at byte %d refers to itself", pos)
	}
	if pos += off; !v.holds(pos, offsetSize, offsetSize) {
		return 0, v.misplaced(what, pos, offsetSize, offsetSize)
	}
	return pos, nil
}

// spend counts n more bytes as reached.
func (v *verifier) spend(n int64) *fault {
	if v.budget -= n; v.budget < 0 {
		return v.overspent()
	}
	return nil
}

func (v *verifier) overspent() *fault {
	return faultf("shared offsets expand the %d-byte message beyond %d bytes; share less", len(v.buf), newVerifier(v.buf).budget)
}

// table checks the table that the offset at ref refers to.
func (v *verifier) table(t *Type, ref int64) *fault {
	pos, bad := v.follow("table", ref)
	if bad != nil {
		return bad
	}
	if v.depth++; v.depth > maxDepth {
		return faultf("tables nest more than %d deep", maxDepth)
	}
	if v.tables++; v.tables > maxTables {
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
			continue
		}
		size, align := f.layout()
		if !v.holds(pos+off, int64(size), int64(align)) {
			return v.misplaced("value", pos+off, int64(size), int64(align)).in(f.Name)
		}
		reached += int64(size)
		switch {
		case f.Vector:
			bad = v.vector(f, pos+off)
		case f.Kind == KindString:
			bad = v.string(pos + off)
		case f.Kind == KindTable:
			bad = v.table(f.Table, pos+off)
		case f.Kind == KindUnion:
			// The tag has the slot before, so it has been checked.
			bad = v.union(f.target(Table{v.buf, uint32(pos), uint32(vpos)}), pos+off)
		}
		if bad != nil {
			return bad.in(f.Name)
		}
	}
	v.depth--
	return v.spend(reached)
}

// union checks a union's value. Of an unknown member, which could be a struct
// of one byte, only the offset can be checked.
func (v *verifier) union(member *Type, ref int64) *fault {
	if member != nil {
		return v.table(member, ref)
	}
	if off := int64(le.Uint32(v.buf[ref:])); off == 0 || !v.holds(ref+off, 1, 1) {
		return faultf("offset at byte %d refers to itself or outside the %d-byte message", ref, len(v.buf))
	}
	return nil
}

func (v *verifier) string(ref int64) *fault {
	pos, bad := v.follow("string", ref)
	if bad != nil {
		return bad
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

func (v *verifier) vector(f *Field, ref int64) *fault {
	pos, bad := v.follow("vector", ref)
	if bad != nil {
		return bad
	}
	n := int64(le.Uint32(v.buf[pos:]))
	each, _ := f.Kind.layout(f.Struct)
	size := offsetSize + n*int64(each)
	if !v.holds(pos, size, 1) {
		return v.misplaced("vector", pos, size, 1)
	}
	if bad = v.spend(size); bad != nil || !f.Kind.indirect() {
		return bad
	}
	for i := range n {
		pos += offsetSize
		if f.Kind == KindString {
			bad = v.string(pos)
		} else {
			bad = v.table(f.Table, pos)
		}
		if bad != nil {
			return bad.at(i)
		}
	}
	return nil
}

// A fault is a defect in a message. It gathers its path as the walk unwinds,
// so that a walk that succeeds keeps no record of where it is.
type fault struct {
	cause string
	path  []string // innermost first
}

func faultf(format string, args ...any) *fault { return &fault{cause: fmt.Sprintf(format, args...)} }

func (f *fault) in(field string) *fault {
	f.path = append(f.path, "."+field)
	return f
}

func (f *fault) at(index int64) *fault {
	f.path = append(f.path, "["+strconv.FormatInt(index, 10)+"]")
	return f
}

func (f *fault) String() string {
	if len(f.path) == 0 {
		return f.cause
	}
	const ends = 4 // steps shown at each end of a long path
	path := slices.Clone(f.path)
	slices.Reverse(path)
	if len(path) > 3*ends {
		path = slices.Replace(path, ends, len(path)-ends, ".(...)")
	}
	return "field " + strings.Join(path, "")[1:] + ": " + f.cause
}
