package dynamic

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/verbatim-rpc/verbatim/serde"
)

func (r *reader) elements(n *node) []node {
	if n.kind != nodeArray {
		r.failf(n.at, "expected an array, found %v", n)
	}
	return n.items
}

// payload reads a payload field, and reports whether it is one of those that end a table.
func (r *reader) payload(f *serde.Field, n *node) (_ object, large bool) {
	var data []byte
	for i := range r.elements(n) {
		data = r.appendElement(data, elementOf(f), &n.items[i])
	}
	size, _ := f.Kind.Layout(nil)
	return func(b *serde.Builder) serde.Offset {
		return serde.WriteEncodedPayload(b, len(data)/size, data, max(int(f.Align), size))
	}, serde.IsLarge(data)
}

// vector reads a vector of anything but unions.
func (r *reader) vector(f *serde.Field, n *node) object {
	align := int(f.Align)
	var data []byte
	switch {
	case f.Kind == serde.KindTable:
		return offsets(r.tables(f.Table, n), align)
	case f.Kind == serde.KindString:
		var strings []object
		for i := range r.elements(n) {
			strings = append(strings, r.string(&n.items[i]))
		}
		return offsets(strings, align)
	case f.Flex:
		data = r.flexBuffer(n)
	case f.Table != nil && n.kind == nodeArray:
		// Its bytes could pass for the table's fields in order.
		r.failf(n.at, "%s is a nested FlatBuffer; write it as an object for %s, not as an array", f.Name, f.Table.Name)
	case f.Table != nil:
		var err error
		if data, err = serde.Marshal(r.table(f.Table, n)); err != nil {
			r.failf(n.at, "%v", err)
		}
	default:
		for i := range r.elements(n) {
			data = r.appendElement(data, elementOf(f), &n.items[i])
		}
	}
	size, least := f.Kind.Layout(f.Struct)
	if size == 1 && f.Struct == nil {
		return func(b *serde.Builder) serde.Offset { return serde.WriteNumbers(b, data, align) }
	}
	elements := slices.Collect(slices.Chunk(data, size))
	if key := keyOf(f.Struct); key != nil {
		slices.SortStableFunc(elements, func(a, b []byte) int { return compareField(key, a, b) })
	}
	return func(b *serde.Builder) serde.Offset {
		return serde.WriteStructs(b, elements, size, max(align, least), storeBytes)
	}
}

func storeBytes(src *[]byte, dst []byte) { copy(dst, *src) }

// tables reads the elements of a vector, in order of their keys if they have one.
func (r *reader) tables(t *serde.Type, n *node) (objects []object) {
	var tables []*table
	for i := range r.elements(n) {
		tables = append(tables, r.table(t, &n.items[i]))
	}
	if i := slices.IndexFunc(t.Fields, func(f serde.Field) bool { return f.Key }); i >= 0 {
		key := &t.Fields[i]
		slices.SortStableFunc(tables, func(a, b *table) int { return compare(key.Kind, key.Struct, a.key, b.key) })
	}
	for _, t := range tables {
		objects = append(objects, t.VerbatimWrite)
	}
	return objects
}

// offsets returns a vector that refers to objects. Only a union's may be nil.
func offsets(objects []object, align int) object {
	return func(b *serde.Builder) serde.Offset {
		serde.Align(b, max(align, offsetSize))
		return serde.WriteUnions(b, objects, func(o object, b *serde.Builder) serde.Offset {
			if o == nil {
				return 0
			}
			return o(b)
		})
	}
}

// keyOf returns the key of s, which may be nil, if it has one.
func keyOf(s *serde.StructType) *serde.StructField {
	if s != nil {
		if i := slices.IndexFunc(s.Fields, func(f serde.StructField) bool { return f.Key }); i >= 0 {
			return &s.Fields[i]
		}
	}
	return nil
}

// compareField orders two encoded structs by one field, as generated code does.
func compareField(f *serde.StructField, a, b []byte) (order int) {
	size, _ := f.Kind.Layout(f.Struct)
	for i := 0; i < max(f.Len, 1) && order == 0; i++ {
		a, b := a[f.Offset+i*size:], b[f.Offset+i*size:]
		if key := keyOf(f.Struct); key != nil && f.Len > 0 {
			order = compareField(key, a, b)
		} else {
			order = compare(f.Kind, f.Struct, a, b)
		}
	}
	return order
}

// compare orders two strings, or two encoded values. An absent struct is nil.
func compare(kind serde.Kind, s *serde.StructType, a, b []byte) (order int) {
	switch kind {
	case serde.KindString:
		return bytes.Compare(a, b)
	case serde.KindStruct:
		if a == nil && b == nil {
			return 0 // it may be too large to be present, or to make zeros for
		}
		a, b = orZeros(a, s.Size), orZeros(b, s.Size)
		for i := 0; i < len(s.Fields) && order == 0; i++ {
			order = compareField(&s.Fields[i], a, b)
		}
		return order
	case serde.KindFloat32:
		return cmp.Compare(serde.Load[float32](a), serde.Load[float32](b))
	case serde.KindFloat64:
		return cmp.Compare(serde.Load[float64](a), serde.Load[float64](b))
	}
	// From the most significant byte, which alone has a sign.
	size, _ := kind.Layout(nil)
	if isSigned(kind) {
		order = cmp.Compare(int8(a[size-1]), int8(b[size-1]))
	}
	for i := size - 1; i >= 0 && order == 0; i-- {
		order = cmp.Compare(a[i], b[i])
	}
	return order
}

func orZeros(data []byte, size int) []byte {
	if data == nil {
		return make([]byte, size)
	}
	return data
}
