package gen

import (
	"fmt"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// This file declares the order of tables and structs that have a key, and the
// lookup in vectors of them.

// keyOf returns the key of the table or struct that t is or holds, or nil.
func keyOf(t schema.Type) *schema.Field {
	var fields []*schema.Field
	if t.Table != nil {
		fields = t.Table.Fields
	} else if t.Struct != nil {
		fields = t.Struct.Fields
	}
	for _, f := range fields {
		if f.Key {
			return f
		}
	}
	return nil
}

func (g *generator) structOrder(s *schema.Struct) {
	if key := keyOf(schema.Type{Struct: s}); key != nil {
		field := g.name(&key.Decl)
		g.p("\nfunc (s %s) verbatimCompare(t %[1]s) int { return %s }", g.name(&s.Decl), g.compare(key.Type, "s."+field, "t."+field))
	}
}

func (g *generator) tableOrder(t *schema.Table) {
	key := keyOf(schema.Type{Table: t})
	if key == nil {
		return
	}
	value, absent := g.value(key), "x == nil"
	if isPointer(key) {
		value, absent = "*"+value, absent+" || "+value+" == nil"
	}
	g.p(`
		func (x *%[1]s) verbatimKey() %[3]s {
			if %[6]s {
				return %[2]s{}.%[4]s()
			}
			return %[5]s
		}

		func (x *%[1]s) verbatimCompare(y *%[1]s) int {
			a, b := x.verbatimKey(), y.verbatimKey()
			return %[7]s
		}`, g.name(&t.Decl), g.tables[t].view, g.goType(key.Type), g.name(&key.Decl), value, absent, g.compare(key.Type, "a", "b"))
}

// lookup declares the method that searches a vector field.
func (g *generator) lookup(view string, f *schema.Field) {
	key := keyOf(f.Type)
	element, read := g.goType(f.Type.Element()), "e."+g.name(&key.Decl)
	if t := f.Type.Table; t != nil {
		element, read = g.tables[t].view, read+"()"
	}
	var body string
	if key.Type.Base == schema.BaseString {
		body = "return serde.CompareString(key, e." + g.fields[key].bytes + "())"
	} else {
		body = "k := " + read + "\nreturn " + g.compare(key.Type, "key", "k")
	}
	g.p(`
		// %[2]s returns the element of the field %[4]s whose %[5]s is key.
		// It is a binary search, which relies on the sender to have sorted them.
		func (v %[1]s) %[2]s(key %[6]s) (%[7]s, bool) {
			return v.%[3]s().Find(func(e %[7]s) int { %[8]s })
		}`, view, g.fields[f].byKey, g.name(&f.Decl), f.Name, key.Name, g.goType(key.Type), element, body)
}

// compare returns an expression that orders two variables of type t as C++ does:
// structs field by field, and arrays element by element, by key if they have one.
func (g *generator) compare(t schema.Type, a, b string) string {
	switch {
	case t.Len > 0:
		g.use("slices")
		each := "a.verbatimCompare(b)"
		if keyOf(t) == nil {
			each = g.compare(t.Element(), "a", "b")
		}
		return fmt.Sprintf("slices.CompareFunc(%s[:], %s[:], func(a, b %s) int { return %s })", a, b, g.goType(t.Element()), each)
	case t.Base == schema.BaseBool:
		return "serde.CompareBools(" + a + ", " + b + ")"
	case t.Base == schema.BaseStruct:
		g.use("cmp")
		var parts []string
		for _, f := range t.Struct.Fields {
			parts = append(parts, g.compare(f.Type, a+"."+g.name(&f.Decl), b+"."+g.name(&f.Decl)))
		}
		return "cmp.Or(" + strings.Join(parts, ", ") + ")"
	default:
		g.use("cmp")
		return "cmp.Compare(" + a + ", " + b + ")"
	}
}
