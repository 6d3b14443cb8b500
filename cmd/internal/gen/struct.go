package gen

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// loadFunc names the function that decodes a struct.
func (g *generator) loadFunc(s *schema.Struct) string { return "verbatimLoad" + g.name(&s.Decl) }

// structType declares a struct as a Go value, which is decoded and encoded whole.
func (g *generator) structType(s *schema.Struct) {
	name := g.name(&s.Decl)
	g.doc(&s.Decl, "%s is the struct %s.", name, s.FullName())
	g.p("type %s struct {", name)
	for _, f := range s.Fields {
		g.field(f, g.goType(f.Type))
	}
	g.p("}")

	g.p("\nfunc %s(b []byte) (s %s) {", g.loadFunc(s), name)
	g.eachElement(s, func(t schema.Type, value, data string) {
		switch t.Base {
		case schema.BaseStruct:
			g.p("%s = %s(%s)", value, g.loadFunc(t.Struct), data)
		case schema.BaseBool:
			g.p("%s = serde.LoadBool(%s)", value, data)
		default:
			g.p("%s = serde.Load[%s](%s)", value, g.goType(t), data)
		}
	})
	g.p("return s\n}")

	g.p("\nfunc (s *%s) verbatimStore(b []byte) {", name)
	g.eachElement(s, func(t schema.Type, value, data string) {
		switch t.Base {
		case schema.BaseStruct:
			g.p("%s.verbatimStore(%s)", value, data)
		case schema.BaseBool:
			g.p("serde.StoreBool(%s, %s)", data, value)
		default:
			g.p("serde.Store(%s, %s)", data, value)
		}
	})
	g.p("}")
	g.describeStruct(s)
}

// field declares a field of a Go struct.
func (g *generator) field(f *schema.Field, goType string) {
	g.comment(&f.Decl)
	g.p("%s %s `json:%q`", g.name(&f.Decl), goType, f.Name)
}

// eachElement calls emit with the expressions for each field of s and for its
// bytes; for an array it does so inside a loop.
func (g *generator) eachElement(s *schema.Struct, emit func(t schema.Type, value, data string)) {
	for _, f := range s.Fields {
		value := "s." + g.name(&f.Decl)
		if f.Type.Len == 0 {
			emit(f.Type, value, fmt.Sprintf("b[%d:]", f.Offset))
			continue
		}
		size, _ := f.Type.Element().Layout()
		g.p("for i := range %s {", value)
		emit(f.Type.Element(), value+"[i]", fmt.Sprintf("b[%d+%d*i:]", f.Offset, size))
		g.p("}")
	}
}
