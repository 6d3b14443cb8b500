package gen

import "github.com/verbatim-rpc/verbatim/cmd/internal/schema"

func (g *generator) enum(e *schema.Enum) {
	name := g.name(&e.Decl)
	if e.Union {
		g.union(e)
		g.unionView(e)
		name = g.unions[e].tag
		g.p("\n// %s says which member of the union %s is present.", name, e.FullName())
	} else {
		g.doc(&e.Decl, "%s is the enum %s.", name, e.FullName())
	}
	g.p("type %s %v", name, e.Base)

	g.p("\n// The values of %s.\nconst (", name)
	for _, v := range e.Values {
		g.comment(&v.Decl)
		g.p("%s %s = %s", g.name(&v.Decl), name, e.Base.FormatInt(v.Value))
	}
	g.p(")")

	g.use("strconv")
	number := "strconv.FormatUint(uint64(e), 10)"
	if e.Base.IsSigned() {
		number = "strconv.FormatInt(int64(e), 10)"
	}
	g.p(`
		// String returns the name that the schema gives to e.
		func (e %[1]s) String() string {
			if name, ok := %[2]s.Format(int64(e)); ok {
				return name
			}
			return "%[1]s(" + %[3]s + ")"
		}`, name, g.enumVar(e), number)
	g.describeEnum(e)
}
