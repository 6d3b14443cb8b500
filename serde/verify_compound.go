package serde

// This file checks the fields whose bytes take their meaning from elsewhere:
// unions from their tags, and nested FlatBuffers from the schema.

// union checks a union, or a vector of them, that t has. The tags are in the
// slot before, so they have been checked.
func (v *verifier) union(f *Field, t Table) *fault {
	if !f.Vector {
		u := t.Union(f.Slot, f.Enum.Kind)
		// Of an unknown member, which could be a struct of one byte, only the
		// offset can be checked.
		if off := int64(le.Uint32(v.buf[u.ref:])); off == 0 || !v.holds(int64(u.ref)+off, 1, 1) {
			return faultf("offset at byte %d refers to itself or outside the %d-byte message", u.ref, len(v.buf))
		}
		return v.member(f.Enum, u)
	}
	if bad := v.vector(f, int64(t.field(f.Slot))); bad != nil {
		return bad
	}
	unions := GetUnions[Union](t, f.Slot, f.Enum.Kind)
	switch {
	case unions.tags.buf == nil:
		return faultf("has values but no tags")
	case unions.tags.n != unions.n:
		return faultf("has %d values and %d tags", unions.n, unions.tags.n)
	}
	for i := range unions.Len() {
		if bad := v.member(f.Enum, unions.At(i)); bad != nil {
			return bad.at(int64(i))
		}
	}
	return nil
}

// absentUnion checks the tags of a union field that t lacks. As in C++, a single
// one may name a table or a string, which then reads as empty.
func absentUnion(f *Field, t Table) *fault {
	if f.Vector {
		if t.Has(f.Slot - 1) {
			return faultf("has tags but no values")
		}
	} else if m := f.Enum.member(t.Union(f.Slot, f.Enum.Kind).tag); m != nil && m.Kind == KindStruct {
		return faultf("has the tag of the struct %s but no value", m.Name)
	}
	return nil
}

// member checks the value of u, if it is a member that e knows.
func (v *verifier) member(e *EnumType, u Union) *fault {
	switch m, ref := e.member(u.tag), int64(u.ref); {
	case m == nil:
		return nil
	case m.Kind == KindTable:
		return v.child(m.Table, ref)
	case m.Kind == KindString:
		return v.string(ref)
	default:
		pos, size, align := ref+int64(le.Uint32(v.buf[ref:])), int64(m.Struct.Size), int64(m.Struct.Align)
		if !v.holds(pos, size, align) {
			return v.misplaced("struct", pos, size, align)
		}
		return v.spend(size)
	}
}

// nested checks bytes that are a message of their own. The limits are on the sum
// of both messages, where C++ starts anew and so can be made to recurse at will.
func (v *verifier) nested(t *Type, buf []byte) *fault {
	if len(buf) < minSize {
		return tooShort(len(buf))
	}
	outer, before := v.buf, v.budget
	v.buf = buf
	bad := v.child(t, 0)
	v.buf = outer
	if bad != nil {
		return bad
	}
	// Unpack copies the bytes and printing walks the tables; the larger counts.
	return v.spend(max(int64(len(buf))-(before-v.budget), 0))
}
