package serde

import (
	"cmp"
	"slices"
	"sync"
)

// A table may mark vectors of scalars (payload). As the root of a message, the table writes
// those last, so that they can travel and land apart from the rest. Elsewhere they are
// ordinary fields.

// WritePayload is [WriteNumbers] for a payload, whose align must suit its elements. Those for
// which [IsLarge] holds must be the table's last objects.
func WritePayload[T Number | ~bool](b *Builder, s []T, align int) Offset {
	return WriteEncodedPayload(b, len(s), littleEndianBytes(s), align)
}

// WriteEncodedPayload is WritePayload for n elements as they are on the wire.
func WriteEncodedPayload(b *Builder, n int, data []byte, align int) Offset {
	pos := b.vector(n, data, align, 0)
	if b.depth == 1 && IsLarge(data) {
		b.payloads++
	}
	return pos
}

// IsLarge reports whether a payload becomes a segment of its own.
func IsLarge[T Number | ~bool](s []T) bool { return len(AsBytes(s)) >= referSize }

// Payloads returns how many of the last Build's segments are payloads of the root. They are
// the last segment, and every second one before it.
func (b *Builder) Payloads() int { return b.payloads }

// A Part is a payload that is apart from its message, which is the Before and the Data of
// each of its parts in turn.
type Part struct {
	Before []byte
	// Data has Size bytes, or is nil while they have yet to arrive.
	Size int
	Data []byte
	// Field is set by [Type.VerifyInParts].
	Field *Field
}

// elsewhere has the payloads of a Table that could have several.
type elsewhere struct {
	// cut are the ends of the message, and moved are copies of payloads within its buf.
	cut, moved []Part
}

// VerifyInParts is [Type.Verify] for a message in parts. It reports false if that is invalid, or
// if any part is not just one payload field of the root. A payload without Data reads as empty.
func (t *Type) VerifyInParts(parts []Part) (Table, bool) {
	size := int64(0)
	for i := range parts {
		p := &parts[i]
		if len(p.Before) < offsetSize || p.Size <= 0 || p.Size > MaxSize || p.Data != nil && len(p.Data) != p.Size {
			return Table{}, false
		}
		size += int64(len(p.Before)) + int64(p.Size)
	}
	if len(parts) == 0 || len(parts[0].Before) < minSize || size > MaxSize {
		return Table{}, false
	}
	head := parts[0].Before
	v := newVerifier(head)
	v.takeParts(parts)
	defer v.dropParts()
	pos, ok := v.follow(0)
	if !ok || v.table(t, pos) != nil || slices.ContainsFunc(*v.parts, func(p Part) bool { return p.Field == nil }) {
		return Table{}, false
	}
	for i := range parts {
		parts[i].Field = (*v.parts)[i].Field
	}
	table := tableFrom(head, uint32(pos))
	if t.PayloadCount() == 1 && parts[0].Data != nil {
		table.message.payload = split
		table.setPayload(parts[0].Data)
	} else {
		table.setElsewhere(&elsewhere{cut: slices.Clone(parts)})
	}
	return table, true
}

// partLists has copies for verifiers, since whatever one points to is moved to the heap.
var partLists = sync.Pool{New: func() any { return new([]Part) }}

// takeParts says that the next table is a root in these parts. dropParts must follow.
func (v *verifier) takeParts(parts []Part) {
	v.parts, v.root = partLists.Get().(*[]Part), v.depth+1
	for _, p := range parts {
		*v.parts = append(*v.parts, Part{Before: p.Before, Size: p.Size})
	}
}

func (v *verifier) dropParts() {
	clear(*v.parts)
	*v.parts = (*v.parts)[:0]
	partLists.Put(v.parts)
}

// findPart reports whether the vector of field f, which starts at pos, is a part of its own.
func (v *verifier) findPart(f *Field, pos int64) bool {
	if v.parts == nil || !f.Payload || v.depth != v.root || pos%offsetSize != 0 {
		return false
	}
	size, _ := f.Kind.Layout(nil)
	start := int64(0)
	for i := range *v.parts {
		p := &(*v.parts)[i]
		start += int64(len(p.Before))
		if start == pos+offsetSize && p.Field == nil && int64(le.Uint32(p.Before[len(p.Before)-offsetSize:]))*int64(size) == int64(p.Size) {
			p.Field = f
			return true
		}
		start += int64(p.Size)
	}
	return false
}

// PayloadCount returns how many payload fields t has.
func (t *Type) PayloadCount() (n int) {
	for i := range t.Fields {
		if t.Fields[i].Payload {
			n++
		}
	}
	return n
}

// Payload is [Table.Bytes] for a payload field.
func (t Table) Payload(slot Slot) []byte { return t.payloadElements(slot, 1) }

// PayloadNumbers is [GetNumbers] for a payload field.
func PayloadNumbers[T Number](t Table, slot Slot) Numbers[T] {
	return Numbers[T]{t.payloadElements(slot, sizeOf[T]())}
}

// PayloadBools is [GetBools] for a payload field.
func PayloadBools(t Table, slot Slot) Values[bool] {
	data := t.Payload(slot)
	return Values[bool]{span{buf: data, n: uint32(len(data)), size: 1}, LoadBool}
}

// PayloadOf returns the bytes of f, a payload field of t.
func (t Table) PayloadOf(f *Field) []byte {
	size, _ := f.Kind.Layout(nil)
	return t.payloadElements(f.Slot, size)
}

func (t Table) payloadElements(slot Slot, size int) []byte {
	if e := t.elsewhere(); e != nil {
		if p := cmp.Or(partOf(e.cut, slot), partOf(e.moved, slot)); p != nil {
			return p.Data
		}
	} else if t.payload != nil {
		return t.payloadBytes()
	}
	return t.elements(slot, size)
}

func partOf(parts []Part, slot Slot) *Part {
	for i := range parts {
		if parts[i].Field.Slot == slot {
			return &parts[i]
		}
	}
	return nil
}

// MovePayloadOf returns v reading its payload f from the start of p, to which it is copied
// unless it is there. It reports false if p is too short.
func (t *Type) MovePayloadOf(v Table, f *Field, p []byte) (Table, bool) {
	data := v.PayloadOf(f)
	switch {
	case len(data) > len(p):
		return v, false
	case len(data) == 0 || &data[0] == &p[0]:
		return v, true
	}
	p = p[:copy(p, data):len(data)]
	e := v.elsewhere()
	if e == nil && t.PayloadCount() == 1 {
		v.setPayload(p)
		return v, true
	}
	own := new(elsewhere) // other views may share the old one
	if e != nil {
		own.cut, own.moved = slices.Clone(e.cut), slices.Clone(e.moved)
	}
	if part := cmp.Or(partOf(own.cut, f.Slot), partOf(own.moved, f.Slot)); part != nil {
		part.Data = p
	} else {
		own.moved = append(own.moved, Part{Data: p, Field: f})
		slices.SortFunc(own.moved, func(a, b Part) int { return cmp.Compare(v.span(a.Field.Slot, 1).pos, v.span(b.Field.Slot, 1).pos) })
	}
	v.setElsewhere(own)
	return v, true
}

// cut returns the parts of a message that is not all in buf, or nil.
func (t Table) cut() []Part {
	if e := t.elsewhere(); e != nil {
		return e.cut
	}
	if t.message.payload&split == 0 {
		return nil
	}
	return []Part{{Before: t.buf(), Size: len(t.payloadBytes()), Data: t.payloadBytes()}}
}

// appendPieces appends the message of v, a root of type t. Every second piece is a payload that
// is not in its place, and may have been changed where it now is.
func (t *Type) appendPieces(pieces [][]byte, v Table) [][]byte {
	buf, at := v.buf(), 0
	splice := func(slot Slot, data []byte) {
		if pos := int(v.span(slot, 1).pos); pos > at { // a stranger's payloads may overlap
			pieces, at = append(pieces, buf[at:pos], data), pos+len(data)
		}
	}
	e := v.elsewhere()
	switch {
	case e != nil:
		for _, p := range e.moved {
			splice(p.Field.Slot, p.Data)
		}
	case v.message.payload&split != 0:
		return append(pieces, buf, v.payloadBytes())
	case v.payload != nil:
		only := slices.IndexFunc(t.Fields, func(f Field) bool { return f.Payload })
		splice(t.Fields[only].Slot, v.payloadBytes())
	}
	if at < len(buf) || e != nil && len(e.cut) > 0 {
		pieces = append(pieces, buf[at:])
	}
	if e != nil {
		pieces = appendCut(pieces, e.cut)
	}
	return pieces
}

// appendCut appends what follows the Before of the first part.
func appendCut(pieces [][]byte, parts []Part) [][]byte {
	for i, p := range parts {
		if i > 0 {
			pieces = append(pieces, p.Before)
		}
		pieces = append(pieces, p.Data)
	}
	return pieces
}

// sendWhole makes the message that is being built the one of v, a root of type t.
func (b *Builder) sendWhole(t *Type, v Table) {
	pieces := t.appendPieces(b.segments, v)
	for i := len(pieces) - 1; i%2 == 1 && IsLarge(pieces[i]) && len(pieces[i-1]) > 0; i -= 2 {
		b.payloads++
	}
	b.segments, b.refers, b.whole = slices.DeleteFunc(pieces, func(p []byte) bool { return len(p) == 0 }), true, true
}
