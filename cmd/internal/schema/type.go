package schema

import "strconv"

// A Type is the type of a field or of a union's member.
type Type struct {
	Base   Base // of the elements, for a vector or array
	Vector bool
	Len    int // of a fixed array, or 0

	Enum   *Enum // for BaseUnion, and integers that are enums
	Struct *Struct
	Table  *Table
}

// IsScalar reports whether t is a single bool, number or enum.
func (t Type) IsScalar() bool { return !t.Vector && t.Len == 0 && t.Base.IsScalar() }

// Element returns the type of the elements of a vector or array.
func (t Type) Element() Type {
	t.Vector, t.Len = false, 0
	return t
}

// Decl returns the definition of t or its elements, or nil for a built-in type.
func (t Type) Decl() *Decl {
	switch {
	case t.Enum != nil:
		return &t.Enum.Decl
	case t.Struct != nil:
		return &t.Struct.Decl
	case t.Table != nil:
		return &t.Table.Decl
	}
	return nil
}

// Layout returns the bytes and alignment that a value takes in its table,
// struct or vector. For what is stored elsewhere, they are those of an offset.
func (t Type) Layout() (size, align int) {
	switch {
	case t.Vector || t.Base > BaseStruct:
		return 4, 4
	case t.Base == BaseStruct:
		size, align = t.Struct.Size, t.Struct.Align
	default:
		size, align = scalarSizes[t.Base], scalarSizes[t.Base]
	}
	return size * max(t.Len, 1), align
}

// Base is the kind of a value.
type Base uint8

// The kinds of value.
const (
	BaseBool Base = iota + 1
	BaseInt8
	BaseUint8
	BaseInt16
	BaseUint16
	BaseInt32
	BaseUint32
	BaseInt64
	BaseUint64
	BaseFloat32
	BaseFloat64
	BaseStruct
	BaseString
	BaseTable
	BaseUnion
)

var baseNames = [...]string{
	"none", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
	"float32", "float64", "struct", "string", "table", "union",
}

var scalarSizes = [...]int{
	BaseBool: 1, BaseInt8: 1, BaseUint8: 1,
	BaseInt16: 2, BaseUint16: 2,
	BaseInt32: 4, BaseUint32: 4, BaseFloat32: 4,
	BaseInt64: 8, BaseUint64: 8, BaseFloat64: 8,
}

var builtinTypes = map[string]Base{
	"bool": BaseBool, "string": BaseString,
	"byte": BaseInt8, "int8": BaseInt8, "ubyte": BaseUint8, "uint8": BaseUint8,
	"short": BaseInt16, "int16": BaseInt16, "ushort": BaseUint16, "uint16": BaseUint16,
	"int": BaseInt32, "int32": BaseInt32, "uint": BaseUint32, "uint32": BaseUint32,
	"long": BaseInt64, "int64": BaseInt64, "ulong": BaseUint64, "uint64": BaseUint64,
	"float": BaseFloat32, "float32": BaseFloat32, "double": BaseFloat64, "float64": BaseFloat64,
}

// String returns the name of b. For a scalar, the schema language and Go both
// know the type by that name.
func (b Base) String() string { return baseNames[b] }

// IsScalar reports whether b is bool, an integer or a float.
func (b Base) IsScalar() bool { return BaseBool <= b && b <= BaseFloat64 }

// IsInteger reports whether b is an integer, signed or not.
func (b Base) IsInteger() bool { return BaseInt8 <= b && b <= BaseUint64 }

// IsSigned reports whether b is a signed integer.
func (b Base) IsSigned() bool {
	return b == BaseInt8 || b == BaseInt16 || b == BaseInt32 || b == BaseInt64
}

// IsFloat reports whether b is float32 or float64.
func (b Base) IsFloat() bool { return b == BaseFloat32 || b == BaseFloat64 }

// FormatInt returns an integer of type b in decimal. An unsigned one keeps its bits in n.
func (b Base) FormatInt(n int64) string {
	if b.IsSigned() {
		return strconv.FormatInt(n, 10)
	}
	return strconv.FormatUint(uint64(n), 10)
}

func (b Base) bits() int { return 8 * scalarSizes[b] }

// A typeRef is a type as written, before its name is looked up.
type typeRef struct {
	name      string
	namespace string // in which it was written
	pos       Pos
	vector    bool
	len       int
}
