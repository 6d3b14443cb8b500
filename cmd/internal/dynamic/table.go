package dynamic

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/serde"
)

// maxDepth is serde's limit on nested tables.
const maxDepth = 64

// FromJSON reads a table of type t from JSON, in the forms that flatc --binary
// takes. A defect is a *schema.Error that gives its place in the named file.
func (ts *Types) FromJSON(t *serde.Type, file string, json []byte) (m serde.Message, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case bailout:
			m, err = nil, r.err
		default:
			panic(r)
		}
	}()
	r := reader{source: source{name: file, text: schema.Text(json), allowNonUTF8: ts.AllowNonUTF8}, types: ts}
	return r.table(t, r.document()), nil
}

// A reader gives types to the values of one source.
type reader struct {
	source
	types *Types
	depth int
}

// A table is ready to be written.
type table struct {
	typ    *serde.Type
	fields []field
	size   int    // of the fields
	key    []byte // the string or the encoded value
}

// A field is present in a table: as bytes there, or as an object elsewhere.
type field struct {
	slot   serde.Slot
	align  int
	inline []byte
	object object
}

// An object appends a string, vector, table or struct to a message.
type object func(*serde.Builder) serde.Offset

func (t *table) VerbatimType() *serde.Type { return t.typ }

func (t *table) VerbatimWrite(b *serde.Builder) serde.Offset {
	slots, align := 0, 1
	for _, f := range t.fields {
		slots, align = max(slots, int(f.slot)+1), max(align, f.align)
	}
	var w serde.TableWriter
	if !w.Begin(b, t.typ, slots, t.size, align) {
		return 0
	}
	for ; align > 0; align /= 2 {
		for _, f := range t.fields {
			if f.align == align {
				copy(w.Field(f.slot, len(f.inline)), f.inline)
			}
		}
	}
	w.Seal()
	for _, f := range t.fields {
		if f.object != nil {
			w.Link(f.slot, f.object(b))
		}
	}
	return w.End()
}

// arrange returns the value that n gives to each of the named fields, or nil. An
// array gives all of them, in order.
func (r *reader) arrange(n *node, owner string, names []string) []*node {
	values := make([]*node, len(names))
	switch {
	case n.kind == nodeArray && len(n.items) == len(names):
		for i := range values {
			values[i] = &n.items[i]
		}
	case n.kind == nodeObject:
		for pair := range slices.Chunk(n.items, 2) {
			switch name, i := pair[0], slices.Index(names, pair[0].text); {
			case name.text == "$schema":
			case i < 0:
				r.failf(name.at, "%s has no field %q; it has: %s", owner, shortened(name.text), listed(names))
			case values[i] != nil:
				r.failf(name.at, "the field %s is given twice", name.text)
			default:
				values[i] = &pair[1]
			}
		}
	default:
		r.failf(n.at, "expected an object for %s, found %v", owner, n)
	}
	for i, v := range values {
		if v != nil && v.isNull() {
			values[i] = nil
		}
	}
	return values
}

func listed(names []string) string {
	const most = 20
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return strings.Join(names[:most], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}

func namesOf[T any](s []T, name func(*T) string) []string {
	names := make([]string, len(s))
	for i := range s {
		names[i] = name(&s[i])
	}
	return names
}

func (r *reader) table(t *serde.Type, n *node) *table {
	r.depth++
	if r.depth > maxDepth {
		r.failf(n.at, "tables nest more than %d deep", maxDepth)
	}
	values := r.arrange(n, t.Name, namesOf(t.Fields, func(f *serde.Field) string { return f.Name }))
	r.pairUnions(t, values)
	out := &table{typ: t}
	var last []func() // large payloads
	for i, v := range values {
		f := &t.Fields[i]
		size, align := f.Kind.Layout(f.Struct)
		switch {
		case v == nil && f.Required:
			r.failf(n.at, "the required field %s of %s is missing", f.Name, t.Name)
		case v == nil:
			if f.Key && f.Kind < serde.KindStruct {
				out.key = defaultOf(f)
			}
		case f.Kind == serde.KindUnion:
			out.link(f, r.union(f, values[i-1], v))
		case f.Payload:
			if payload, large := r.payload(f, v); large {
				last = append(last, func() { out.link(f, payload) })
			} else {
				out.link(f, payload)
			}
		case f.Vector:
			out.link(f, r.vector(f, v))
		case f.Kind == serde.KindTable:
			out.link(f, r.table(f.Table, v).VerbatimWrite)
		case f.Kind == serde.KindString:
			out.link(f, r.string(v))
			if f.Key {
				out.key = []byte(v.text)
			}
		default:
			data := r.appendElement(nil, elementOf(f), v)
			if f.Key {
				out.key = data
			}
			if !isDefault(f, data) {
				out.fields, out.size = append(out.fields, field{slot: f.Slot, align: align, inline: data}), out.size+size
			}
		}
	}
	for _, link := range last {
		link()
	}
	if offsetSize+out.size > math.MaxUint16 {
		r.failf(n.at, "the fields of %s take %d bytes, and a table has at most 64 KiB", t.Name, out.size)
	}
	r.depth--
	return out
}

const offsetSize = 4

// link adds a field that refers to o.
func (t *table) link(f *serde.Field, o object) {
	t.fields, t.size = append(t.fields, field{f.Slot, offsetSize, make([]byte, offsetSize), o}), t.size+offsetSize
}

// defaultOf returns the encoded default of a scalar.
func defaultOf(f *serde.Field) []byte {
	size, _ := f.Kind.Layout(nil)
	return binary.LittleEndian.AppendUint64(nil, f.Default)[:size]
}

// isDefault reports whether an encoded value of f can be left out. As in flatc,
// NaN equals nothing.
func isDefault(f *serde.Field, data []byte) bool {
	switch {
	case f.Optional || f.Kind == serde.KindStruct:
		return false
	case f.Kind == serde.KindFloat32 && math.IsNaN(float64(serde.Load[float32](data))):
		return false
	case f.Kind == serde.KindFloat64 && math.IsNaN(serde.Load[float64](data)):
		return false
	}
	return bytes.Equal(data, defaultOf(f))
}

func (r *reader) string(n *node) object {
	if n.kind != nodeString {
		r.failf(n.at, "expected a string in quotes, found %v", n)
	}
	return func(b *serde.Builder) serde.Offset { return serde.WriteString(b, n.text) }
}
