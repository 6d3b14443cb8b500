package serde

import "fmt"

// WriteView appends v, a table of type t, and returns its position.
//
// A view of a whole message keeps its bytes, with any fields that t lacks. A
// view of a nested table lies among its parent's other fields, which must not
// travel with it; so it is written anew, large fields still by reference, and
// the message fails if it has any that t lacks.
func WriteView(b *Builder, t *Type, v Table) Offset {
	switch {
	case v.buf() == nil || !v.isRoot() && !v.isPrefixedRoot():
		return b.copyTable(t, v)
	case b.depth == 0 && !b.prefixed && v.isRoot():
		b.sendWhole(t, v)
		return 0
	default:
		return b.embed(t, v)
	}
}

// WriteForwarded is what the first release's generated code calls in place of
// [WriteSource]. Its Forward leaves the fields zero, so an edit can only be refused.
func WriteForwarded(b *Builder, t *Type, v Table, edited bool) Offset {
	if edited && b.err == nil {
		b.err = fmt.Errorf("a forwarded %s has fields set, which would be lost; use Unpack instead of Forward to edit it", t.Name)
	}
	return WriteView(b, t, v)
}

// embed appends a whole message as a nested table. Offsets are relative, so its
// bytes are valid at any position that preserves their alignment.
func (b *Builder) embed(t *Type, v Table) Offset {
	var room [3][]byte
	pieces, size := t.appendPieces(room[:0], v), int64(0)
	for _, piece := range pieces {
		size += int64(len(piece))
	}
	if !b.fits(size) {
		return 0
	}
	// The limits on depth and tables apply to the sum of both messages.
	check := newVerifier(v.buf())
	check.depth, check.tables = b.depth, b.tables
	if cut := v.cut(); cut != nil {
		check.takeParts(cut)
		defer check.dropParts()
	}
	if f := check.table(t, int64(v.pos)); f != nil {
		b.fail(fmt.Errorf("a forwarded %s does not fit here: %v", t.Name, f))
		return 0
	}
	b.tables = check.tables

	b.alloc(offsetSize, max(maxAlign, int(check.align))) // what follows these four bytes is aligned
	pos := Offset(b.size())
	for _, part := range pieces {
		if len(part) < referSize {
			dst, _ := b.alloc(len(part), 1)
			copy(dst, part)
		} else {
			b.refer(part)
		}
	}
	return pos + Offset(v.pos)
}

// copyTable appends the fields of v that t describes.
func (b *Builder) copyTable(t *Type, v Table) Offset {
	if t.lacksFieldsOf(v) {
		return b.refuseNewer("a field", t.Name)
	}
	slots, total, widest := 0, 0, 1
	for i := range t.Fields {
		f := &t.Fields[i]
		if f.Kind == KindUnion && !f.Vector && f.Enum.lacks(v.Union(f.Slot, f.Enum.Kind).tag) {
			return UnknownMember(b, f.Enum)
		}
		if f.copied(v) {
			size, align := f.layout()
			slots, total, widest = int(f.Slot)+1, total+size, max(widest, align)
		} else if f.Required {
			return Missing(b, t, f.Name)
		}
	}

	var w TableWriter
	if !w.Begin(b, t, slots, total, widest) {
		return 0
	}
	for ; widest > 0; widest /= 2 {
		for i := range t.Fields {
			f := &t.Fields[i]
			if size, align := f.layout(); align == widest && f.copied(v) {
				copy(w.Field(f.Slot, size), v.buf()[v.field(f.Slot):])
			}
		}
	}
	w.Seal()
	for i := range t.Fields {
		if f := &t.Fields[i]; (f.Vector || f.Kind.indirect()) && f.copied(v) {
			w.Link(f.Slot, b.copyObject(f, v))
		}
	}
	return w.End()
}

// copied reports whether v has the field. The value of a union whose tag is NONE has
// not been verified, and does not count.
func (f *Field) copied(v Table) bool {
	return v.Has(f.Slot) && (f.Kind != KindUnion || f.Vector || v.Union(f.Slot, f.Enum.Kind).tag != 0)
}

// copyObject appends what a field of v refers to.
func (b *Builder) copyObject(f *Field, v Table) Offset {
	switch {
	case f.Payload:
		size, _ := f.Kind.Layout(nil)
		data := v.PayloadOf(f)
		return b.vector(len(data)/size, data, max(size, int(f.Align)), 0)
	case f.Vector:
		return b.copyVector(f, v)
	case f.Kind == KindUnion:
		return b.copyMember(f.Enum, v.Union(f.Slot, f.Enum.Kind))
	case f.Kind == KindString:
		return b.string(v.Bytes(f.Slot))
	default:
		return b.copyTable(f.Table, v.Table(f.Slot))
	}
}

func (b *Builder) copyVector(f *Field, v Table) Offset {
	size, align := f.Kind.Layout(f.Struct)
	align = max(align, int(f.Align))
	s := v.span(f.Slot, size)
	if !f.Kind.indirect() {
		return b.vector(int(s.n), v.elements(f.Slot, size), align, 0)
	}
	Align(b, align)
	return b.offsets(int(s.n), func(i int) Offset {
		switch f.Kind {
		case KindUnion:
			return b.copyMember(f.Enum, GetUnions[Union](v, f.Slot, f.Enum.Kind).At(i))
		case KindString:
			return b.string(elementsAt(v.buf(), s.index(i), 1))
		default:
			return b.copyTable(f.Table, tableAt(v.buf(), s.index(i)))
		}
	})
}

// copyMember appends the value of u, or returns 0 if it has none.
func (b *Builder) copyMember(e *EnumType, u Union) Offset {
	switch m := e.member(u.tag); {
	case u.tag == 0:
		return 0
	case m == nil:
		return UnknownMember(b, e)
	case m.Kind == KindTable:
		return b.copyTable(m.Table, tableAt(u.buf, u.ref))
	case m.Kind == KindString:
		return b.string(elementsAt(u.buf, u.ref, 1))
	default:
		data, pos := b.allocStruct(m.Struct.Size, m.Struct.Align)
		copy(data, u.buf[follow(u.buf, u.ref):])
		return pos
	}
}
