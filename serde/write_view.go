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
	case v.buf == nil || !v.isRoot():
		return b.copyTable(t, v)
	case b.depth == 0:
		b.whole = v.buf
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
	if !b.fits(int64(len(v.buf))) {
		return 0
	}
	// The limits on depth and tables apply to the sum of both messages.
	check := newVerifier(v.buf)
	check.depth, check.tables = b.depth, b.tables
	if f := check.table(t, 0); f != nil {
		b.fail(fmt.Errorf("a forwarded %s does not fit here: %v", t.Name, f))
		return 0
	}
	b.tables = check.tables

	b.alloc(offsetSize, maxAlign) // what follows these four bytes is aligned
	pos := Offset(b.size())
	if len(v.buf) < referSize {
		dst, _ := b.alloc(len(v.buf), 1)
		copy(dst, v.buf)
	} else {
		b.refer(v.buf)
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
				copy(w.Field(f.Slot, size), v.buf[v.field(f.Slot):])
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
	case f.Kind == KindUnion:
		return f.target(v) != nil
	case f.Enum != nil && f.Enum.Union:
		// A tag without its value would tell a newer reader of a member that
		// is not there.
		return f.Enum.lookup(int64(Get[uint8](v, f.Slot, 0))) != nil
	}
	return true
}

// copyObject appends the string, vector or table that a field of v refers to.
func (b *Builder) copyObject(f *Field, v Table) Offset {
	if !f.Vector {
		if f.Kind == KindString {
			return b.string(v.Bytes(f.Slot))
		}
		return b.copyTable(f.target(v), v.Table(f.Slot))
	}
	size, align := f.Kind.layout(f.Struct)
	s := v.span(f.Slot, size)
	if !f.Kind.indirect() {
		return b.vector(int(s.n), v.elements(f.Slot, size), max(align, int(f.Align)), 0)
	}
	return b.offsets(int(s.n), func(i int) Offset {
		if f.Kind == KindString {
			return b.string(elementsAt(v.buf, s.index(i), 1))
		}
		return b.copyTable(f.Table, tableAt(v.buf, s.index(i)))
	})
}
