package serde

// A Type describes a table at run time. Generated code declares one for each
// table, named TypeOf and the table's name. It must not change once in use.
type Type struct {
	Name       string  // with its namespace
	Identifier string  // four bytes that Build puts after the root offset, or empty
	Fields     []Field // by ascending slot, without deprecated ones
	Slots      int     // that the schema has, deprecated ones included; if 0, those up to the last of Fields
	HasPayload bool    // some of them have Payload set
}

// A Field describes one field of a table. A union is two fields, as on the
// wire: an integer tag, and a KindUnion value in the next slot. A vector of
// unions is two vectors likewise.
type Field struct {
	Name     string
	Slot     Slot
	Kind     Kind // of the elements, if Vector is set
	Vector   bool
	Required bool
	Align    uint32 // of a vector's elements, if forced above their own

	Key      bool // orders the vectors that hold the table
	Optional bool // a scalar that has no default
	Flex     bool // bytes that are a FlexBuffer
	Payload  bool // scalars that are placed apart: see [Table.PayloadOf]

	Table  *Type       // for KindTable, and bytes that are a nested FlatBuffer
	Struct *StructType // for KindStruct
	Enum   *EnumType   // for KindUnion, and integers that have names

	Default       uint64 // of a scalar: its bytes on the wire, as a number
	DefaultString string
	Hash          string // the function that makes a number of a string in JSON
}

// A StructType describes a struct: fields at fixed offsets, stored in line.
type StructType struct {
	Name        string // with its namespace
	Size, Align int
	Fields      []StructField
}

// A StructField describes one field of a struct.
type StructField struct {
	Name   string
	Offset int
	Kind   Kind   // of the elements, if Len is set
	Len    int    // of a fixed array, or 0
	Key    bool   // orders the vectors that hold the struct
	Hash   string // as in [Field]

	Struct *StructType
	Enum   *EnumType
}

// An EnumType names the values of an enum or the members of a union.
type EnumType struct {
	Name   string      // with its namespace
	Kind   Kind        // the integer that stores a value
	Flags  bool        // values combine as bits
	Union  bool        // values are the tags of a union
	Values []EnumValue // in ascending order
}

// An EnumValue is one value of an enum or one member of a union.
type EnumValue struct {
	Name  string
	Value int64 // a ulong keeps its bits

	// The rest is for a union's member.
	Kind   Kind // KindTable, KindStruct or KindString
	Table  *Type
	Struct *StructType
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

// integer returns the integer at the start of data. A ulong keeps its bits.
func (k Kind) integer(data []byte) int64 {
	switch k {
	case KindInt8:
		return int64(Load[int8](data))
	case KindUint8:
		return int64(Load[uint8](data))
	case KindInt16:
		return int64(Load[int16](data))
	case KindUint16:
		return int64(Load[uint16](data))
	case KindInt32:
		return int64(Load[int32](data))
	case KindUint32:
		return int64(Load[uint32](data))
	default:
		return Load[int64](data)
	}
}

// Layout returns the room that one value takes in a table, struct or vector.
// Only KindStruct needs s.
func (k Kind) Layout(s *StructType) (size, align int) {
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
	return f.Kind.Layout(f.Struct)
}

// lacks reports whether tag is that of a union's member of a newer schema.
func (e *EnumType) lacks(tag int64) bool { return tag != 0 && e.lookup(tag) == nil }

// member returns the member of a union that has the given tag. It is nil for
// NONE, and for a member of a newer schema.
func (e *EnumType) member(tag int64) *EnumValue {
	if tag == 0 {
		return nil
	}
	return e.lookup(tag)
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
