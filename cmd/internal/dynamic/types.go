// Package dynamic handles messages whose schema is known only at run time. It
// describes a parsed schema to package serde, which can then verify and print
// them, and it reads them from JSON.
package dynamic

import (
	"cmp"
	"slices"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Types describes the tables of one schema. The zero value is ready to use.
type Types struct {
	// Schema, if set, has the enums that JSON can name for a plain integer.
	Schema *schema.Schema
	// Deprecated keeps deprecated fields, as flatc does in JSON. Without it the
	// descriptions are those of generated code, file identifiers aside.
	Deprecated bool
	// AllowNonUTF8 lets a string in JSON hold any bytes, as escapes such as \xFF.
	AllowNonUTF8 bool

	tables  map[*schema.Table]*serde.Type
	structs map[*schema.Struct]*serde.StructType
	enums   map[*schema.Enum]*serde.EnumType
}

var kinds = [...]serde.Kind{
	schema.BaseBool: serde.KindBool, schema.BaseInt8: serde.KindInt8, schema.BaseUint8: serde.KindUint8,
	schema.BaseInt16: serde.KindInt16, schema.BaseUint16: serde.KindUint16,
	schema.BaseInt32: serde.KindInt32, schema.BaseUint32: serde.KindUint32,
	schema.BaseInt64: serde.KindInt64, schema.BaseUint64: serde.KindUint64,
	schema.BaseFloat32: serde.KindFloat32, schema.BaseFloat64: serde.KindFloat64,
	schema.BaseStruct: serde.KindStruct, schema.BaseString: serde.KindString,
	schema.BaseTable: serde.KindTable, schema.BaseUnion: serde.KindUnion,
}

// describeOnce returns the description of def, or nil for nil. It is recorded
// before fill runs, so that definitions can refer to each other.
func describeOnce[Def, Description any](known *map[*Def]*Description, def *Def, fill func(*Description)) *Description {
	if d := (*known)[def]; d != nil || def == nil {
		return d
	}
	if *known == nil {
		*known = map[*Def]*Description{}
	}
	d := new(Description)
	(*known)[def] = d
	fill(d)
	return d
}

// Table describes t.
func (ts *Types) Table(t *schema.Table) *serde.Type {
	return describeOnce(&ts.tables, t, func(d *serde.Type) {
		d.Name, d.Slots = t.FullName(), t.Slots()
		for _, f := range t.Fields {
			if f.Deprecated && !ts.Deprecated {
				continue
			}
			d.HasPayload = d.HasPayload || f.Payload
			typ, enum := f.Type, ts.enum(f.Type.Enum)
			if typ.Base == schema.BaseUnion {
				d.Fields = append(d.Fields, serde.Field{
					Name: f.Name + "_type", Slot: serde.Slot(f.ID - 1), Kind: kinds[typ.Enum.Base], Vector: typ.Vector, Enum: enum,
				})
			}
			d.Fields = append(d.Fields, serde.Field{
				Name: f.Name, Slot: serde.Slot(f.ID), Kind: kinds[typ.Base], Vector: typ.Vector,
				Required: f.Required && !f.Deprecated, Align: uint32(f.Align), Key: f.Key, Optional: f.Optional, Flex: f.Flex, Payload: f.Payload,
				Table: ts.Table(cmp.Or(typ.Table, f.Nested)), Struct: ts.record(typ.Struct), Enum: enum,
				Default: f.DefaultBits(), DefaultString: f.Default.String, Hash: f.Hash,
			})
		}
		slices.SortFunc(d.Fields, func(a, b serde.Field) int { return cmp.Compare(a.Slot, b.Slot) })
	})
}

func (ts *Types) record(s *schema.Struct) *serde.StructType {
	return describeOnce(&ts.structs, s, func(d *serde.StructType) {
		d.Name, d.Size, d.Align = s.FullName(), s.Size, s.Align
		for _, f := range s.Fields {
			d.Fields = append(d.Fields, serde.StructField{
				Name: f.Name, Offset: f.Offset, Kind: kinds[f.Type.Base], Len: f.Type.Len, Key: f.Key, Hash: f.Hash,
				Struct: ts.record(f.Type.Struct), Enum: ts.enum(f.Type.Enum),
			})
		}
	})
}

func (ts *Types) enum(e *schema.Enum) *serde.EnumType {
	return describeOnce(&ts.enums, e, func(d *serde.EnumType) {
		d.Name, d.Kind, d.Flags, d.Union = e.FullName(), kinds[e.Base], e.Flags, e.Union
		for _, v := range e.Ascending() {
			d.Values = append(d.Values, serde.EnumValue{
				Name: v.Name, Value: v.Value, Kind: kinds[v.Type.Base], Table: ts.Table(v.Type.Table), Struct: ts.record(v.Type.Struct),
			})
		}
	})
}

// enumsNamed returns the enum that has a full name, or else all that have a plain one.
func (ts *Types) enumsNamed(name string) (found []*serde.EnumType) {
	if ts.Schema == nil {
		return nil
	}
	for _, f := range ts.Schema.Files {
		for _, e := range f.Enums {
			if e.FullName() == name {
				return []*serde.EnumType{ts.enum(e)}
			} else if e.Name == name {
				found = append(found, ts.enum(e))
			}
		}
	}
	return found
}
