package schema

import (
	"fmt"
	"math"
)

const (
	maxAlign = 32 // of a struct, as in flatc
	// maxVectorAlign bounds the padding before a vector, for which flatc has no limit.
	maxVectorAlign = 1 << 16
	// maxID is the last field that a vtable, whose size is 16 bits, can hold.
	maxID = (math.MaxUint16-4)/2 - 1
)

// layOut resolves a struct's fields and places them as a C compiler would.
func (r *resolver) layOut(s *Struct) {
	if s.Size > 0 {
		return
	}
	if len(s.Fields) == 0 {
		failf(s.Pos, "struct %s has no fields; add one, or make it a table", s.Name)
	}
	r.open[s] = true
	defer delete(r.open, s)

	names, end, widest := scope{}, int64(0), 1
	for _, f := range s.Fields {
		r.declare(names, &f.Decl)
		r.structField(f)
		size, align := f.Type.Element().Layout()
		end = roundUp(end, align)
		f.Offset, widest = int(end), max(widest, align)
		end += int64(size) * int64(max(f.Type.Len, 1))
		if end > math.MaxInt32-maxAlign {
			failf(f.Pos, "struct %s is too large for a message of 2 GiB", s.Name)
		}
	}
	setKey(s.Fields)
	setPayload(s.Fields) // only to refuse it
	s.Align = max(widest, forcedAlign(&s.Decl, widest, maxAlign))
	s.Size = int(roundUp(end, s.Align))
}

func roundUp(n int64, align int) int64 { return n + -n&int64(align-1) }

func (r *resolver) structField(f *Field) {
	f.Type = r.lookup(f.typ)
	if f.Type.Vector || f.Type.Base > BaseStruct {
		failf(f.typ.pos, "a struct holds only scalars, enums, structs and fixed arrays, and %s is none of those; use a table", f.Name)
	}
	if inner := f.Type.Struct; inner != nil {
		if r.open[inner] {
			failf(f.typ.pos, "struct %s contains itself; use a table", inner.Name)
		}
		r.layOut(inner)
	}
	if f.initial != nil && (!f.Type.IsScalar() || scalarConstant(*f.initial, f.Type) != Constant{}) {
		failf(f.initial.pos, "a field of a struct cannot have a default; use a table")
	}
	for _, name := range []string{"deprecated", "required"} {
		if a := f.Attribute(name); a != nil {
			failf(a.Pos, "a field of a struct is always present, and cannot be marked %s", name)
		}
	}
	setHash(f)
}

// forcedAlign returns the force_align of d, or 0 if it has none.
func forcedAlign(d *Decl, least, most int) int {
	a := d.Attribute("force_align")
	if a == nil {
		return 0
	}
	align := bounded(a.Pos, "force_align", a.Value, least, most)
	if align&(align-1) != 0 {
		failf(a.Pos, "force_align must be a power of two, not %d", align)
	}
	return align
}

func (r *resolver) table(t *Table) {
	names := scope{}
	for _, f := range t.Fields {
		r.declare(names, &f.Decl)
		r.tableField(f, t.Namespace)
	}
	for _, f := range t.Fields {
		if pos, ok := names[f.Name+"_type"]; ok && f.Type.Base == BaseUnion {
			failf(pos, "the union field %s already has a tag named %[1]s_type; rename this field", f.Name)
		}
	}
	setKey(t.Fields)
	setPayload(t.Fields)
	assignIDs(t)
}

// setKey marks the key among the fields of a table or struct.
func setKey(fields []*Field) {
	var key *Field
	for _, f := range fields {
		switch a := f.Attribute("key"); {
		case a == nil:
		case key != nil:
			failf(a.Pos, "%s is the key already, and there can be only one", key.Name)
		case f.Type.Vector || f.Type.Base > BaseString || f.Optional:
			failf(a.Pos, "a key must be a string, a struct, a fixed array or a scalar that is not optional")
		default:
			key, f.Key = f, !f.Deprecated
		}
	}
}

// setPayload marks the payloads among the fields of a table.
func setPayload(fields []*Field) {
	for _, f := range fields {
		switch a := f.Attribute("payload"); {
		case a == nil || f.Deprecated:
		case !f.Type.Vector || !f.Type.Element().IsScalar() || f.Nested != nil || f.Flex:
			failf(a.Pos, "payload applies only to a vector of scalars that is neither a nested_flatbuffer nor a flexbuffer")
		default:
			f.Payload = true
		}
	}
}

func (r *resolver) tableField(f *Field, namespace string) {
	f.Type = r.lookup(f.typ)
	if f.Type.Len > 0 {
		failf(f.typ.pos, "a fixed array can only be in a struct; wrap it in one, or use a vector")
	}
	if f.Type.Vector {
		f.Align = forcedAlign(&f.Decl, 1, maxVectorAlign)
	}
	r.setDefault(f)

	f.Deprecated = f.Attribute("deprecated") != nil
	// A string that orders its table must be there to compare.
	f.Required = f.Attribute("key") != nil && f.Type.Base == BaseString
	if a := f.Attribute("required"); a != nil {
		if f.Type.IsScalar() {
			failf(a.Pos, "a scalar cannot be required, because it reads as its default when absent")
		}
		f.Required = true
	}
	if a := f.Attribute("nested_flatbuffer"); a != nil {
		if !f.Type.Vector || f.Type.Base != BaseUint8 || f.Type.Enum != nil {
			failf(a.Pos, "nested_flatbuffer applies only to [ubyte]")
		}
		f.Nested = r.lookupTable(typeRef{name: a.Value, namespace: namespace, pos: a.Pos}, "a nested_flatbuffer")
	}
	if a := f.Attribute("flexbuffer"); a != nil {
		if !f.Type.Vector || f.Type.Base != BaseUint8 || f.Nested != nil {
			failf(a.Pos, "flexbuffer applies only to a [ubyte] that is not a nested_flatbuffer")
		}
		f.Flex = true
	}
	if f.Nested != nil || f.Flex {
		f.Align = max(f.Align, 8) // other languages read its scalars in place
	}
	setHash(f)
}

func setHash(f *Field) {
	if a := f.Attribute("hash"); a != nil {
		if !f.Type.Base.IsInteger() || f.Type.Base.bits() == 8 || f.Type.Len > 0 {
			failf(a.Pos, "hash applies only to integers of 16 bits or more")
		}
		if bits := f.Type.Base.bits(); a.Value != fmt.Sprint("fnv1_", bits) && a.Value != fmt.Sprint("fnv1a_", bits) {
			failf(a.Pos, `hash is %q; for %v it must be "fnv1_%d" or "fnv1a_%[3]d"`, a.Value, f.Type.Base, bits)
		}
		f.Hash = a.Value
	}
}

// assignIDs numbers the fields of t in order, or checks their id attributes.
func assignIDs(t *Table) {
	owners := map[int]*Field{}
	for _, f := range t.Fields {
		tags := 0
		if f.Type.Base == BaseUnion {
			tags = 1
		}
		a := f.Attribute("id")
		if (a == nil) != (t.Fields[0].Attribute("id") == nil) {
			failf(f.Pos, "either all fields of %s have an id, or none", t.Name)
		}
		f.ID = len(owners) + tags
		if a != nil {
			f.ID = bounded(a.Pos, "id", a.Value, 0, maxID)
		}
		switch {
		case f.ID > maxID:
			failf(f.Pos, "table %s has more than %d fields; split it", t.Name, maxID+1)
		case f.ID < tags:
			failf(f.Pos, "a union also takes the id before its own, so its id cannot be 0")
		}
		for id := f.ID - tags; id <= f.ID; id++ {
			if other := owners[id]; other != nil {
				failf(f.Pos, "%s and %s both take id %d (a union also takes the id before its own)", other.Name, f.Name, id)
			}
			owners[id] = f
		}
	}
	for id := range len(owners) {
		if owners[id] == nil {
			failf(t.Pos, "no field of %s has id %d; ids count from 0 without gaps, so deprecate a field instead of removing it", t.Name, id)
		}
	}
}
