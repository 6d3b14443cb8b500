package serde

// A Type describes a table at run time. Generated code declares one for each
// table, named TypeOf and the table's name. It must not change once in use.
type Type struct {
	Name       string  // with its namespace
	Identifier string  // four bytes that Build puts after the root offset, or empty
	Fields     []Field // by ascending slot, without deprecated ones
}

// A Field describes one field of a table. A union is two fields, as on the
// wire: a KindUint8 tag, and a KindUnion value in the next slot.
type Field struct {
	Name     string
	Slot     Slot
	Kind     Kind // of the elements, if Vector is set
	Vector   bool
	Required bool
	Align    uint8 // of a vector's elements, if forced above their own

	Table  *Type       // for KindTable
	Struct *StructType // for KindStruct
	Enum   *EnumType   // for KindUnion, and integers that have names
}

// A StructType describes a struct: fields at fixed offsets, stored in line.
type StructType struct {
	Size, Align int
	Fields      []StructField
}

// A StructField describes one field of a struct.
type StructField struct {
	Name   string
	Offset int
	Kind   Kind // of the elements, if Len is set
	Len    int  // of a fixed array, or 0

	Struct *StructType
	Enum   *EnumType
}

// An EnumType names the values of an enum or the members of a union.
type EnumType struct {
	Flags  bool // values combine as bits
	Union  bool // values are the tags of a union
	Values []EnumValue
}

// An EnumValue is one value of an enum or one member of a union.
type EnumValue struct {
	Name  string
	Value int64 // a ulong keeps its bits
	Table *Type // of a union's member
}

// Kind says how a value is stored.
type Kind uint8

// The kinds of value.
const (
	KindBool Kind = iota + 1
	KindInt8
	KindUint8
	KindInt16
	KindUint16
	KindInt32
	KindUint32
	KindInt64
	KindUint64
	KindFloat32
	KindFloat64
	KindStruct
	KindString
	KindTable
	KindUnion
)

var kindSizes = [...]uint8{
	KindBool: 1, KindInt8: 1, KindUint8: 1,
	KindInt16: 2, KindUint16: 2,
	KindInt32: 4, KindUint32: 4, KindFloat32: 4,
	KindInt64: 8, KindUint64: 8, KindFloat64: 8,
	KindString: offsetSize, KindTable: offsetSize, KindUnion: offsetSize,
}

// indirect reports whether values of the kind are reached through an offset.
func (k Kind) indirect() bool { return k >= KindString }

// layout returns the room that one value takes in a table, struct or vector.
func (k Kind) layout(s *StructType) (size, align int) {
	if k == KindStruct {
		return s.Size, s.Align
	}
	size = int(kindSizes[k])
	return size, size
}

// layout returns the room that the field takes in its table.
func (f *Field) layout() (size, align int) {
	if f.Vector {
		return offsetSize, offsetSize
	}
	return f.Kind.layout(f.Struct)
}

// target returns the type of the table that a table or union field of t refers
// to. It is nil for a union that is empty or holds a member of a newer schema.
func (f *Field) target(t Table) *Type {
	if f.Kind == KindTable {
		return f.Table
	}
	if v := f.Enum.lookup(int64(Get[uint8](t, f.Slot-1, 0))); v != nil {
		return v.Table
	}
	return nil
}

func (e *EnumType) lookup(value int64) *EnumValue {
	for i := range e.Values {
		if e.Values[i].Value == value {
			return &e.Values[i]
		}
	}
	return nil
}

// Format returns the name of value or, for flags, the names of its bits with
// spaces between them. It reports false if some of the value has no name.
func (e *EnumType) Format(value int64) (string, bool) {
	if v := e.lookup(value); v != nil {
		return v.Name, true
	}
	if !e.Flags || value == 0 {
		return "", false
	}
	names, named := "", int64(0)
	for _, v := range e.Values {
		if value&v.Value == v.Value {
			names += " " + v.Name
			named |= v.Value
		}
	}
	if named != value {
		return "", false
	}
	return names[1:], true
}
