package gen

import "github.com/verbatim-rpc/verbatim/cmd/internal/schema"

// table declares the struct by which a table is sent.
func (g *generator) table(t *schema.Table) {
	name, n := g.name(&t.Decl), g.tables[t]
	g.doc(&t.Decl, "%s is the table %s, for sending. It is received as [%s].", name, t.FullName(), n.view)
	g.p("type %s struct {", name)
	for _, f := range liveFields(t) {
		if isPointer(f) {
			g.field(f, "*"+g.goType(f.Type))
		} else {
			g.field(f, g.goType(f.Type))
		}
	}
	g.p("\nsource *serde.Table // see %s.Forward\n}", n.view)

	if n.construct != "" {
		g.p("\n// %s returns the table with the schema's defaults, which are not all zero.", n.construct)
		g.p("func %s() *%s {\nreturn &%[2]s{", n.construct, name)
		for _, f := range liveFields(t) {
			if hasDefault(f) {
				g.p("%s: %s,", g.name(&f.Decl), g.defaultValue(f))
			}
		}
		g.p("}\n}")
	}

	g.p(`
		// %[3]s is either [*%[1]s] or [%[2]s].
		type %[3]s interface {
			serde.Message
			is%[1]s()
		}

		func (*%[1]s) is%[1]s() {}
		func (%[2]s) is%[1]s() {}

		// VerbatimType implements [serde.Message].
		func (*%[1]s) VerbatimType() *serde.Type { return %[4]s }`, name, n.view, n.orView, n.typeOf)
	g.write(t)
}
