package serde

import "fmt"

// WriteView appends v, a table of type t, and returns its position.
//
// A view of a whole message keeps its bytes, with any fields that t lacks. A
// view of a nested table lies among its parent's other fields, which must not
// travel with it; so the fields that t has are written anew, large ones still
// by reference.
func WriteView(b *Builder, t *Type, v Table) Offset {
	switch {
	case v.buf() == nil || !v.isRoot():
		return b.copyTable(t, v)
	case b.depth == 0 && !b.prefixed:
		b.whole, b.payload = v.buf(), v.rest()
		return 0
	default:
		return b.embed(t, v)
	}
}

// WriteForwarded is WriteView for a struct that a view's Forward method made.
// If its fields have been edited, the message fails rather than lose the edit.
func WriteForwarded(b *Builder, t *Type, v Table, edited bool) Offset {
	if edited && b.err == nil {
		b.err = fmt.Errorf("a forwarded %s has fields set, which would be lost; use Unpack instead of Forward to edit it", t.Name)
	}
	return WriteView(b, t, v)
}

// embed appends a whole message as a nested table. Offsets are relative, so its
// bytes are valid at any position that preserves their alignment.
func (b *Builder) embed(t *Type, v Table) Offset {
	if !b.fits(int64(len(v.buf()) + len(v.rest()))) {
		return 0
	}
	// The limits on depth and tables apply to the sum of both messages.
	check := newVerifier(v.buf())
	check.depth, check.tables = b.depth, b.tables
	check.apart, check.root = int64(len(v.rest())), b.depth+1
	if f := check.table(t, int64(v.pos)); f != nil {
		b.fail(fmt.Errorf("a forwarded %s does not fit here: %v", t.Name, f))
		return 0
	}
	b.tables = check.tables

	b.alloc(offsetSize, maxAlign) // what follows these four bytes is aligned
	pos := Offset(b.size())
	if len(v.buf()) < referSize {
		dst, _ := b.alloc(len(v.buf()), 1)
		copy(dst, v.buf())
	} else {
		b.refer(v.buf())
	}
	if rest := v.rest(); rest != nil {
		b.refer(rest)
	}
	return pos + Offset(v.pos)
}

// copyTable appends the fields of v that t describes.
func (b *Builder) copyTable(t *Type, v Table) Offset {
	slots, total, widest := 0, 0, 1
	for i := range t.Fields {
		f := &t.Fields[i]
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

// copied reports whether v has the field and its content is known.
func (f *Field) copied(v Table) bool {
	switch {
	case !v.Has(f.Slot):
		return false
	case f.Vector:
		return true
	case f.Kind == KindUnion:
		return f.Enum.member(v.Union(f.Slot, f.Enum.Kind).tag) != nil
	case f.isTag():
		// A tag without its value would tell a newer reader of a member that
		// is not there.
		return f.Enum.member(f.Kind.integer(v.buf()[v.field(f.Slot):])) != nil
	}
	return true
}

// copyObject appends what a field of v refers to.
func (b *Builder) copyObject(f *Field, v Table) Offset {
	switch {
	case f.Payload:
		return WriteNumbers(b, v.Payload(f.Slot), int(f.Align))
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
	switch {
	case f.isTag():
		tags, pos, ok := b.allocVector(int(s.n), size, align)
		for i := 0; ok && i < int(s.n); i++ {
			if tag := v.buf()[s.index(i):][:size]; f.Enum.member(f.Kind.integer(tag)) != nil {
				copy(tags[i*size:], tag)
			}
		}
		return pos
	case !f.Kind.indirect():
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

// copyMember appends the value of u, or returns 0 if that is not a known member.
func (b *Builder) copyMember(e *EnumType, u Union) Offset {
	switch m := e.member(u.tag); {
	case m == nil:
		return 0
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
