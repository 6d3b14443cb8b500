package gen

import (
	"fmt"
	"math"
	"strconv"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// liveFields returns the fields of t that are not deprecated.
func liveFields(t *schema.Table) (fields []*schema.Field) {
	for _, f := range t.Fields {
		if !f.Deprecated {
			fields = append(fields, f)
		}
	}
	return fields
}

// members returns the values of a union other than NONE.
func members(e *schema.Enum) []*schema.EnumValue { return e.Values[1:] }

// isBytes reports whether t is [ubyte].
func isBytes(t schema.Type) bool { return t.Vector && t.Base == schema.BaseUint8 && t.Enum == nil }

// tagType returns the type of the field that goes before a union, or a vector of
// them, of type t.
func tagType(t schema.Type) schema.Type {
	t.Base = t.Enum.Base
	return t
}

// hasDefault reports whether f's default differs from Go's zero value.
func hasDefault(f *schema.Field) bool {
	return f.Default.Int != 0 || math.Float64bits(f.Default.Float) != 0 || f.Default.String != ""
}

// goType returns the Go type that holds a value of type t.
func (g *generator) goType(t schema.Type) string {
	switch {
	case isBytes(t):
		return "[]byte"
	case t.Vector:
		return "[]" + g.goType(t.Element())
	case t.Len > 0:
		return fmt.Sprintf("[%d]%s", t.Len, g.goType(t.Element()))
	case t.Enum != nil:
		return g.name(&t.Enum.Decl)
	case t.Struct != nil:
		return g.name(&t.Struct.Decl)
	case t.Table != nil:
		return "*" + g.name(&t.Table.Decl)
	default:
		return t.Base.String()
	}
}

// isPointer reports whether a table's field needs a pointer to be absent.
func isPointer(f *schema.Field) bool {
	return f.Optional || f.Type.Base == schema.BaseStruct && !f.Type.Vector
}

// defaultValue returns the default of a scalar or string as a Go expression.
func (g *generator) defaultValue(f *schema.Field) string {
	t, value := f.Type, f.Default
	switch {
	case t.Base == schema.BaseString:
		return strconv.Quote(value.String)
	case t.Base == schema.BaseBool:
		return strconv.FormatBool(value.Int != 0)
	case t.Base.IsFloat():
		return g.float(value.Float, t.Base)
	case t.Enum != nil && !f.Optional:
		for _, v := range t.Enum.Values {
			if v.Value == value.Int {
				return g.name(&v.Decl)
			}
		}
	}
	return t.Base.FormatInt(value.Int)
}

func floatBits(base schema.Base) int {
	if base == schema.BaseFloat32 {
		return 32
	}
	return 64
}

func (g *generator) float(f float64, base schema.Base) string {
	var call string // for values that no Go constant has
	switch {
	case math.IsNaN(f):
		call = "math.NaN()"
	case math.IsInf(f, 0):
		call = fmt.Sprintf("math.Inf(%.0f)", math.Copysign(1, f))
	case f == 0 && math.Signbit(f):
		call = "math.Copysign(0, -1)"
	default:
		return strconv.FormatFloat(f, 'g', -1, floatBits(base))
	}
	g.use("math")
	if base == schema.BaseFloat32 {
		return "float32(" + call + ")"
	}
	return call
}
