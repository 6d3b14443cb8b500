package gen

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// view declares the type by which a table is read.
func (g *generator) view(t *schema.Table) {
	n := g.tables[t]
	g.p(`
		// %[1]s reads the table %[4]s in place.
		// The zero value has every field absent.
		type %[1]s serde.Table

		// %[2]s checks buf and returns a view of it.
		// The bytes must not change while the view is in use.
		func %[2]s(buf []byte) (%[1]s, error) {
			t, err := %[3]s.Verify(buf)
			return %[1]s(t), err
		}`, n.view, n.verify, n.typeOf, t.FullName())
	for _, f := range liveFields(t) {
		g.accessors(n.view, f)
	}
	g.unpack(t)
	g.p(`
		// String returns v as JSON.
		func (v %[1]s) String() string { return string(%[2]s.AppendJSON(nil, serde.Table(v))) }

		// MarshalJSON returns v as JSON, or an error if JSON cannot hold it.
		func (v %[1]s) MarshalJSON() ([]byte, error) { return %[2]s.JSON(serde.Table(v)) }

		// VerbatimType implements [serde.Message].
		func (%[1]s) VerbatimType() *serde.Type { return %[2]s }

		// VerbatimWrite implements [serde.Message].
		func (v %[1]s) VerbatimWrite(b *serde.Builder) serde.Offset { return serde.WriteView(b, %[2]s, serde.Table(v)) }`,
		n.view, n.typeOf)
	if looksLikeError(t) {
		g.use("fmt")
		g.p(`
			// Format prints v as JSON, where package fmt would take it for an error.
			func (v %s) Format(f fmt.State, verb rune) { fmt.Fprintf(f, fmt.FormatString(f, verb), v.String()) }`, n.view)
	}
}

func (g *generator) accessors(view string, f *schema.Field) {
	name, n := g.name(&f.Decl), g.fields[f]
	method := func(name, result, expression string) {
		g.p("func (v %s) %s() %s { return %s }", view, name, result, expression)
	}
	switch {
	case n.bytes != "":
		g.doc(&f.Decl, "%s returns a copy of the field %s.", name, f.Name)
	case f.Type.Vector:
		g.doc(&f.Decl, "%s returns the field %s in place.", name, f.Name)
	default:
		g.doc(&f.Decl, "%s returns the field %s.", name, f.Name)
	}
	result, expression := g.read(f)
	method(name, result, expression)

	if n.bytes != "" {
		g.p("\n// %s returns the field %s in place.", n.bytes, f.Name)
		method(n.bytes, "[]byte", g.readString(f))
	}
	if n.has != "" {
		g.p("\n// %s reports whether the field %s is present.", n.has, f.Name)
		method(n.has, "bool", fmt.Sprintf("serde.Table(v).Has(%d)", f.ID))
	}
	if n.nested != "" {
		root := g.tables[f.Nested].view
		g.p("\n// %s returns the FlatBuffer in the field %s, which was verified with v.", n.nested, f.Name)
		method(n.nested, root, fmt.Sprintf("%s(serde.Table(v).Nested(%d))", root, f.ID))
	}
	if n.byKey != "" {
		g.lookup(view, f)
	}
	if n.tag != "" && f.Type.Vector {
		tag := g.unions[f.Type.Enum].tag
		g.p("\n// %s returns which member each element of the field %s holds.", n.tag, f.Name)
		method(n.tag, "serde.Numbers["+tag+"]", fmt.Sprintf("serde.GetNumbers[%s](serde.Table(v), %d)", tag, f.ID-1))
	} else if n.tag != "" {
		g.p("\n// %s returns which member the field %s holds.", n.tag, f.Name)
		method(n.tag, g.unions[f.Type.Enum].tag, "v."+name+"().Type()")
	}
}

// read returns the type that a view gives for f, and the expression that reads it.
func (g *generator) read(f *schema.Field) (result, expression string) {
	t := f.Type
	if t.Vector {
		return g.readVector(f)
	}
	result = g.goType(t)
	switch t.Base {
	case schema.BaseString:
		return result, "string(" + g.readString(f) + ")"
	case schema.BaseTable:
		result = g.tables[t.Table].view
		return result, fmt.Sprintf("%s(serde.Table(v).Table(%d))", result, f.ID)
	case schema.BaseUnion:
		result = g.unions[t.Enum].view
		return result, fmt.Sprintf("%s(serde.Table(v).Union(%d, %s))", result, f.ID, kind(t.Enum.Base))
	case schema.BaseStruct:
		return result, fmt.Sprintf("serde.GetStruct(serde.Table(v), %d, %s)", f.ID, g.loadFunc(t.Struct))
	case schema.BaseBool:
		return result, fmt.Sprintf("serde.Table(v).Bool(%d, %s)", f.ID, g.defaultValue(f))
	default:
		return result, fmt.Sprintf("serde.Get[%s](serde.Table(v), %d, %s)", result, f.ID, g.defaultValue(f))
	}
}

// readString returns the expression for the bytes of a string field.
func (g *generator) readString(f *schema.Field) string {
	if hasDefault(f) {
		return fmt.Sprintf("serde.Table(v).BytesOr(%d, %s)", f.ID, g.defaultValue(f))
	}
	return fmt.Sprintf("serde.Table(v).Bytes(%d)", f.ID)
}

func (g *generator) readVector(f *schema.Field) (result, expression string) {
	t, element := f.Type, g.goType(f.Type.Element())
	args := fmt.Sprintf("serde.Table(v), %d", f.ID)
	switch {
	case f.Payload && isBytes(t):
		return "[]byte", fmt.Sprintf("serde.Table(v).Payload(%d)", f.ID)
	case f.Payload && t.Base == schema.BaseBool:
		return "serde.Values[bool]", "serde.PayloadBools(" + args + ")"
	case f.Payload:
		return "serde.Numbers[" + element + "]", "serde.PayloadNumbers[" + element + "](" + args + ")"
	case isBytes(t):
		return "[]byte", fmt.Sprintf("serde.Table(v).Bytes(%d)", f.ID)
	case t.Base == schema.BaseString:
		return "serde.Strings", "serde.GetStrings(" + args + ")"
	case t.Base == schema.BaseBool:
		return "serde.Values[bool]", "serde.GetBools(" + args + ")"
	case t.Base == schema.BaseStruct:
		return "serde.Values[" + element + "]", fmt.Sprintf("serde.GetStructs(%s, %d, %s)", args, t.Struct.Size, g.loadFunc(t.Struct))
	case t.Base == schema.BaseUnion:
		view := g.unions[t.Enum].view
		return "serde.Unions[" + view + "]", fmt.Sprintf("serde.GetUnions[%s](%s, %s)", view, args, kind(t.Enum.Base))
	case t.Base == schema.BaseTable:
		view := g.tables[t.Table].view
		return "serde.Tables[" + view + "]", "serde.GetTables[" + view + "](" + args + ")"
	default:
		return "serde.Numbers[" + element + "]", "serde.GetNumbers[" + element + "](" + args + ")"
	}
}
