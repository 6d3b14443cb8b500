// Package schema reads FlatBuffers schemas, the .fbs files of flatc.
//
// [Loader.Load] parses files and what they include, resolves every name, and
// works out field ids, defaults and the layout of structs. It reads the whole
// language except 64-bit offsets and JSON data, which it refuses by name.
package schema

import (
	"cmp"
	"math"
	"slices"
)

// A Schema is a set of files, with all that they include.
type Schema struct {
	Files []*File // each after those it includes, as far as cycles allow
}

// A File holds the definitions of one .fbs file, in the order written.
type File struct {
	Path      string
	Included  bool   // only reached through an include
	Namespace string // the last one declared

	Enums    []*Enum // and unions
	Structs  []*Struct
	Tables   []*Table
	Services []*Service

	Root       *Table // root_type, or nil
	Identifier string // file_identifier, or empty
}

// A Decl is what every declaration has.
type Decl struct {
	Name       string
	Namespace  string // empty for fields, values and methods
	Pos        Pos    // of the name
	Doc        []string
	Attributes []Attribute
}

// FullName returns the name with its namespace.
func (d *Decl) FullName() string { return qualify(d.Namespace, d.Name) }

// Attribute returns the attribute of that name, or nil.
func (d *Decl) Attribute(name string) *Attribute {
	for i := range d.Attributes {
		if d.Attributes[i].Name == name {
			return &d.Attributes[i]
		}
	}
	return nil
}

func qualify(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "." + name
}

// An Attribute is one item of a list such as (id: 3, required).
type Attribute struct {
	Name, Value string
	Pos         Pos
}

// A Table is a table definition.
type Table struct {
	Decl
	Fields []*Field
}

// Slots returns the number of ids that t's fields take, deprecated ones included.
func (t *Table) Slots() (n int) {
	for _, f := range t.Fields {
		n = max(n, f.ID+1)
	}
	return n
}

// A Struct is a struct definition.
type Struct struct {
	Decl
	Fields      []*Field
	Size, Align int
}

// A Field is a field of a table or struct.
type Field struct {
	Decl
	Type Type

	Key    bool   // orders the vectors that hold its table or struct
	Offset int    // in a struct
	Hash   string // the function that makes a number of a string in JSON, such as fnv1a_32

	// The rest is for tables.
	ID         int // a union's tag has ID-1
	Default    Constant
	Optional   bool // a scalar with the default null
	Required   bool
	Deprecated bool
	Align      int    // that attributes ask for a vector's elements, or 0
	Nested     *Table // the root of a nested_flatbuffer
	Flex       bool   // a flexbuffer
	Payload    bool   // a vector that travels apart from the rest of its message

	typ     typeRef
	initial *token // the default as written
}

// DefaultBits returns the bytes that a scalar's default has on the wire, as a number.
func (f *Field) DefaultBits() uint64 {
	switch base := f.Type.Base; {
	case !f.Type.IsScalar():
		return 0
	case base == BaseFloat32:
		return uint64(math.Float32bits(float32(f.Default.Float)))
	case base == BaseFloat64:
		return math.Float64bits(f.Default.Float)
	default:
		return uint64(f.Default.Int) & (math.MaxUint64 >> (64 - base.bits()))
	}
}

// A Constant is a default value. One field is used, as the type requires.
type Constant struct {
	Int    int64 // a bool is 0 or 1; a ulong keeps its bits
	Float  float64
	String string
}

// An Enum is an enum or union definition.
type Enum struct {
	Decl
	Union  bool
	Flags  bool // bit_flags
	Base   Base
	Values []*EnumValue // a union's first is NONE

	base *typeRef
}

// Ascending returns e's values in order of their numbers. Of two names for one
// number, the first in the alphabet comes first, and is the one that flatc prints.
func (e *Enum) Ascending() []*EnumValue {
	return slices.SortedFunc(slices.Values(e.Values), func(a, b *EnumValue) int {
		if e.Base.IsSigned() {
			return cmp.Or(cmp.Compare(a.Value, b.Value), cmp.Compare(a.Name, b.Name))
		}
		return cmp.Or(cmp.Compare(uint64(a.Value), uint64(b.Value)), cmp.Compare(a.Name, b.Name))
	})
}

// An EnumValue is a value of an enum or a member of a union.
type EnumValue struct {
	Decl
	Value int64 // a ulong keeps its bits; a flag is its mask
	Type  Type  // of a union's member

	typ     *typeRef
	initial *token // the value as written
}

// A Service is an rpc_service definition.
type Service struct {
	Decl
	Methods []*Method
}

// A Method is one call of a service.
type Method struct {
	Decl
	Request, Reply               *Table
	ClientStreams, ServerStreams bool

	request, reply typeRef
}
