package serde

import (
	"bytes"
	"fmt"
)

// A TableWriter writes one table, in this order:
//
//  1. Begin.
//  2. Field, Put, Bool or Reserve for each field that is present, by descending
//     alignment, which leaves no padding between them.
//  3. Seal.
//  4. Link for each reserved field, with the result of writing its value.
//  5. End.
type TableWriter struct {
	b      *Builder
	data   []byte // room for the table, a byte of padding and the vtable; Seal returns the rest
	vtable []byte
	size   int // bytes of data that the table fills
	pos    Offset
}

// Begin starts a table of type t with the given number of slots, whose fields
// take at most size bytes and need at most the given alignment. It reports false
// if the message has failed, and then nothing else may be called.
func (w *TableWriter) Begin(b *Builder, t *Type, slots, size, align int) bool {
	b.depth++
	b.tables++
	if !b.fits(0) || b.depth > maxDepth || b.tables > maxTables {
		b.refuseTable(t)
		return false
	}
	vsize := int(Slot(slots).entry())
	w.b, w.size = b, offsetSize
	w.data, w.pos = b.alloc(offsetSize+size+1+vsize, max(align, offsetSize))
	w.vtable = b.vtables.zeroed(vsize)
	return true
}

func (b *Builder) refuseTable(t *Type) {
	switch {
	case b.err != nil:
	case b.depth > maxDepth:
		b.err = fmt.Errorf("tables nest more than %d deep at a %s; break the cycle, or flatten the data", maxDepth, t.Name)
	default:
		b.err = fmt.Errorf("message has more than %d tables; use structs, or send it as a stream", maxTables)
	}
}

// Field adds a field of size bytes and returns them, zeroed, to be filled in.
func (w *TableWriter) Field(slot Slot, size int) []byte {
	le.PutUint16(w.vtable[slot.entry():], uint16(w.size))
	w.size += size
	return w.data[w.size-size : w.size]
}

// Put adds a number field.
func Put[T Number](w *TableWriter, slot Slot, v T) { Store(w.Field(slot, sizeOf[T]()), v) }

// Bool adds a bool field.
func (w *TableWriter) Bool(slot Slot, v bool) { StoreBool(w.Field(slot, 1), v) }

// StoreBool puts v at the start of b.
func StoreBool(b []byte, v bool) {
	b[0] = 0
	if v {
		b[0] = 1
	}
}

// Reserve adds a field that refers to a string, vector or table.
func (w *TableWriter) Reserve(slot Slot) { w.Field(slot, offsetSize) }

// Seal ends the list of fields.
func (w *TableWriter) Seal() {
	b, scratch := w.b, w.vtable
	for len(scratch) > 4 && le.Uint16(scratch[len(scratch)-2:]) == 0 {
		scratch = scratch[:len(scratch)-2]
	}
	le.PutUint16(scratch, uint16(len(scratch)))
	le.PutUint16(scratch[2:], uint16(w.size))

	end := w.size
	v, ok := b.vtables.find(scratch)
	if !ok {
		end += end & 1
		v = vtable{w.data[end : end+len(scratch)], w.pos + Offset(end)}
		end += copy(v.data, scratch)
		b.vtables.add(v)
	}
	le.PutUint32(w.data, uint32(w.pos-v.pos))
	w.vtable = v.data // the next table takes over the scratch
	b.used -= len(w.data) - end
}

// Link makes a reserved field refer to target.
func (w *TableWriter) Link(slot Slot, target Offset) {
	off := le.Uint16(w.vtable[slot.entry():])
	le.PutUint32(w.data[off:], uint32(target-w.pos)-uint32(off))
}

// End finishes the table and returns its position.
func (w *TableWriter) End() Offset {
	w.b.depth--
	return w.pos
}

// Missing fails the message for lack of a required field of t.
func Missing(b *Builder, t *Type, field string) Offset {
	if b.err == nil {
		b.err = fmt.Errorf("required field %s of %s is missing; set it", field, t.Name)
	}
	return 0
}

// A vtable is one that has been written to the message.
type vtable struct {
	data []byte
	pos  Offset
}

// A vtableCache lets tables of one shape share a vtable. It remembers only the
// latest few, so that a message of many shapes still builds in linear time.
type vtableCache struct {
	recent  [32]vtable
	added   int
	scratch []byte
}

// zeroed returns size zero bytes, which are valid until the next call.
func (c *vtableCache) zeroed(size int) []byte {
	if size > len(c.scratch) {
		c.scratch = make([]byte, size)
	}
	clear(c.scratch[:size])
	return c.scratch[:size]
}

func (c *vtableCache) known() []vtable { return c.recent[:min(c.added, len(c.recent))] }

func (c *vtableCache) find(data []byte) (vtable, bool) {
	for _, v := range c.known() {
		// The two sizes tell most shapes apart without a call.
		if le.Uint32(v.data) == le.Uint32(data) && bytes.Equal(v.data, data) {
			return v, true
		}
	}
	return vtable{}, false
}

func (c *vtableCache) add(v vtable) {
	c.recent[c.added%len(c.recent)] = v
	c.added++
}
