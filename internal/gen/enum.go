package gen

import "github.com/verbatim-rpc/verbatim/serde/schema"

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
		g.p("%s %s = %s", g.name(&v.Decl), name, integer(v.Value, e.Base))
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

// tagMethod names the method by which a union's members give their tags.
func (g *generator) tagMethod(e *schema.Enum) string { return "tagIn" + g.name(&e.Decl) }

// holder returns the pointer type that stands for a member in its union.
func (g *generator) holder(v *schema.EnumValue) string {
	if name := g.variants[v].holder; name != "" {
		return "*" + name
	}
	return g.goType(v.Type)
}

// union declares the interface that the structs of a union's members satisfy.
func (g *generator) union(e *schema.Enum) {
	name, tag := g.name(&e.Decl), g.unions[e].tag
	holders := ""
	for _, v := range members(e) {
		holders += "\n//   - [" + g.holder(v) + "]"
	}
	g.doc(&e.Decl, "%s is the union %s. It holds one of:\n//   - nil%s", name, e.FullName(), holders)
	g.p("type %s interface {\nserde.Message\n%s() %s\n}\n", name, g.tagMethod(e), tag)
	for _, v := range members(e) {
		g.p("func (%s) %s() %s { return %s }", g.holder(v), g.tagMethod(e), tag, g.name(&v.Decl))
	}

	// One Go type cannot stand for two members, so repeats get their own.
	for _, v := range members(e) {
		if holder := g.variants[v].holder; holder != "" {
			g.p(`
				// %[1]s is [%[2]s] in the role of %[4]s.
				type %[1]s %[2]s

				// VerbatimType implements [serde.Message].
				func (*%[1]s) VerbatimType() *serde.Type { return %[3]s }

				// VerbatimWrite implements [serde.Message].
				func (x *%[1]s) VerbatimWrite(b *serde.Builder) serde.Offset { return (*%[2]s)(x).VerbatimWrite(b) }`,
				holder, g.name(&v.Type.Table.Decl), g.tables[v.Type.Table].typeOf, g.name(&v.Decl))
		}
	}
}

func (g *generator) unionView(e *schema.Enum) {
	name, n := g.name(&e.Decl), g.unions[e]
	g.p(`
		// %[1]s reads the union %[3]s in place.
		type %[1]s serde.Union

		// Type returns the member that is present, which may be one of a newer schema.
		func (u %[1]s) Type() %[2]s { return %[2]s(serde.Union(u).Tag()) }`, n.view, n.tag, e.FullName())
	for _, v := range members(e) {
		g.p(`
			// %[2]s returns the member %[5]s, if that is the one present.
			func (u %[1]s) %[2]s() (%[3]s, bool) {
				t, ok := serde.Union(u).Table(uint8(%[4]s))
				return %[3]s(t), ok
			}`, n.view, g.variants[v].accessor, g.tables[v.Type.Table].view, g.name(&v.Decl), v.Name)
	}

	g.p("\n// Unpack returns a copy of the member, or nil if it is absent or unknown.")
	g.p("func (u %s) Unpack() %s {", n.view, name)
	for _, v := range members(e) {
		value := "v.Unpack()"
		if g.variants[v].holder != "" {
			value = "(" + g.holder(v) + ")(" + value + ")"
		}
		g.p("if v, ok := u.%s(); ok {\nreturn %s\n}", g.variants[v].accessor, value)
	}
	g.p("return nil\n}")
}
