package gen

import (
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// tagMethod and writeMethod name the methods by which a union's members give
// their tags and write themselves.
func (g *generator) tagMethod(e *schema.Enum) string   { return "tagIn" + g.name(&e.Decl) }
func (g *generator) writeMethod(e *schema.Enum) string { return "writeIn" + g.name(&e.Decl) }

// memberType returns the Go type of a member's value: a pointer, or string.
func (g *generator) memberType(v *schema.EnumValue) string {
	if v.Type.Struct != nil {
		return "*" + g.goType(v.Type)
	}
	return g.goType(v.Type)
}

// holder returns the type that stands for a member in its union.
func (g *generator) holder(v *schema.EnumValue) string {
	switch name := g.variants[v].holder; {
	case name == "":
		return g.memberType(v)
	case v.Type.Base == schema.BaseString:
		return name
	default:
		return "*" + name
	}
}

// union declares the interface that a union's members satisfy.
func (g *generator) union(e *schema.Enum) {
	name, tag := g.name(&e.Decl), g.unions[e].tag
	holders := ""
	for _, v := range members(e) {
		holders += "\n//   - [" + g.holder(v) + "]"
	}
	g.doc(&e.Decl, "%s is the union %s. It holds one of:\n//   - nil%s", name, e.FullName(), holders)
	g.p("type %s interface {\n%s() %s\n%s(*serde.Builder) serde.Offset\n}", name, g.tagMethod(e), tag, g.writeMethod(e))
	for _, v := range members(e) {
		value := "x"
		// One Go type cannot stand for two members, and string has no methods.
		if holder := g.variants[v].holder; holder != "" {
			base := g.memberType(v)
			value = "(" + base + ")(x)"
			if base[0] == '*' {
				base = base[1:]
			}
			g.p("\n// %s is [%s] in the role of %s.\ntype %[1]s %[2]s", holder, base, g.name(&v.Decl))
		}
		g.p("\nfunc (%s) %s() %s { return %s }", g.holder(v), g.tagMethod(e), tag, g.name(&v.Decl))
		g.p("\nfunc (x %s) %s(b *serde.Builder) serde.Offset { return %s }", g.holder(v), g.writeMethod(e), g.writeMember(v, value))
	}
}

// writeMember returns the call that writes a value of a member's type.
func (g *generator) writeMember(v *schema.EnumValue, value string) string {
	switch s := v.Type.Struct; {
	case s != nil:
		return fmt.Sprintf("serde.WriteStruct(b, %s, %d, %d, (%s).verbatimStore)", value, s.Size, s.Align, g.memberType(v))
	case v.Type.Table != nil:
		return value + ".VerbatimWrite(b)"
	default:
		return "serde.WriteString(b, " + value + ")"
	}
}

func (g *generator) unionView(e *schema.Enum) {
	n := g.unions[e]
	g.p(`
		// %[1]s reads the union %[3]s in place.
		type %[1]s serde.Union

		// Type returns the member that is present, which may be one of a newer schema.
		func (u %[1]s) Type() %[2]s { return %[2]s(serde.Union(u).Tag()) }`, n.view, n.tag, e.FullName())
	for _, v := range members(e) {
		g.memberAccessors(n.view, v)
	}

	g.unpackUnion(e)

	text := g.enumVar(e) + ".FormatMember(serde.Union(u))"
	if !g.hasAccessor(e, "String") {
		g.p("\n// String returns the name of the member that is present, and its value as JSON.")
		g.p("func (u %s) String() string { return %s }", n.view, text)
	} else if !g.hasAccessor(e, "Format") {
		g.use("fmt")
		g.p("\n// Format prints the name of the member that is present, and its value as JSON.")
		g.p("func (u %s) Format(f fmt.State, verb rune) { fmt.Fprintf(f, fmt.FormatString(f, verb), %s) }", n.view, text)
	}
}

// hasAccessor reports whether a member has taken a name. It keeps that, since programs call it.
func (g *generator) hasAccessor(e *schema.Enum, name string) bool {
	return slices.ContainsFunc(members(e), func(v *schema.EnumValue) bool { return g.variants[v].accessor == name })
}

func (g *generator) memberAccessors(view string, v *schema.EnumValue) {
	n := g.variants[v]
	g.p("\n// %s returns the member %s, if that is the one present.", n.accessor, v.Name)
	switch t := v.Type; t.Base {
	case schema.BaseTable:
		g.p(`func (u %[1]s) %[2]s() (%[3]s, bool) {
			t, ok := serde.Union(u).Table(%[4]d)
			return %[3]s(t), ok
		}`, view, n.accessor, g.tables[t.Table].view, v.Value)
	case schema.BaseStruct:
		g.p("func (u %s) %s() (%s, bool) { return serde.GetMember(serde.Union(u), %d, %s) }",
			view, n.accessor, g.goType(t), v.Value, g.loadFunc(t.Struct))
	default:
		g.p(`func (u %[1]s) %[2]s() (string, bool) {
			s, ok := u.%[3]s()
			return string(s), ok
		}

		// %[3]s is like %[2]s, but returns the string in place.
		func (u %[1]s) %[3]s() ([]byte, bool) { return serde.Union(u).Bytes(%[4]d) }`, view, n.accessor, n.bytes, v.Value)
	}
}
