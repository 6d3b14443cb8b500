package gen

import (
	"fmt"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// This file declares the methods that make a struct of a view, and those that tell
// whether the struct has been changed since. See serde.Unpacker.

func (g *generator) unpack(t *schema.Table) {
	n := g.tables[t]
	g.p(`
		// Unpack returns a copy of v that shares no memory with it. If v has fields of
		// a newer schema, the copy can be sent only as a whole, unchanged message.
		func (v %[1]s) Unpack() *%[2]s {
			var u serde.Unpacker
			x := v.verbatimUnpack(&u)
			if kept := u.Keep(%[3]s, serde.Table(v)); kept != nil {
				x = %[1]s(*kept).verbatimUnpack(&u)
				x.source = kept
			}
			return x
		}

		// %[4]s is like Unpack, but drops the fields and union members of a newer schema.
		func (v %[1]s) %[4]s() *%[2]s { return v.verbatimUnpack(&serde.Unpacker{Known: true}) }

		// Forward is like Unpack, but leaves vectors of bytes and numbers in v's memory.
		// Unless it is changed, the struct is sent as v is.
		func (v %[1]s) Forward() *%[2]s {
			x := v.verbatimUnpack(&serde.Unpacker{InPlace: true})
			x.source = (*serde.Table)(&v)
			return x
		}

		func (v %[1]s) verbatimUnpack(u *serde.Unpacker) *%[2]s {
			x := &%[2]s{source: u.Source(%[3]s, serde.Table(v))}`, n.view, g.name(&t.Decl), n.typeOf, n.unpackKnown)
	for _, f := range liveFields(t) {
		g.unpackField(f)
	}
	g.p("return x\n}")

	same := []string{"x != nil", fmt.Sprintf("serde.SameSource(%s, x.source, serde.Table(v))", n.typeOf)}
	for _, f := range liveFields(t) {
		same = append(same, g.sameField(f))
	}
	g.p("\nfunc (v %s) verbatimSame(x *%s) bool {\nreturn %s\n}", n.view, g.name(&t.Decl), strings.Join(same, " &&\n"))
}

func (g *generator) unpackField(f *schema.Field) {
	t, target, source := f.Type, g.value(f), "v."+g.name(&f.Decl)+"()"
	each := func(unpack, view string) {
		g.p("%s = serde.%s(%s, func(e %s) %s { return e.verbatimUnpack(u) })", target, unpack, source, view, g.goType(t.Element()))
	}
	switch {
	case isBytes(t):
		g.p("%s = u.Bytes(%s)", target, source)
	case t.Vector && t.Base == schema.BaseTable:
		each("UnpackTables", g.tables[t.Table].view)
	case t.Vector && t.Base == schema.BaseUnion:
		each("UnpackUnions", g.unions[t.Enum].view)
	case isNumbers(t):
		g.p("%s = serde.UnpackNumbers(u, %s)", target, source)
	case t.Vector:
		g.p("%s = %s.Unpack()", target, source)
	case t.Base == schema.BaseUnion:
		g.p("%s = %s.verbatimUnpack(u)", target, source)
	case t.Base == schema.BaseTable:
		g.p("if v.%s() {\n%s = %s.verbatimUnpack(u)\n}", g.fields[f].has, target, source)
	case isPointer(f):
		g.p("if v.%s() {\n%s = new(%s)\n}", g.fields[f].has, target, source)
	default:
		g.p("%s = %s", target, source)
	}
}

func isNumbers(t schema.Type) bool { return t.Vector && (t.Base.IsInteger() || t.Base.IsFloat()) }

// sameField returns the condition that x has the value of f that v has.
func (g *generator) sameField(f *schema.Field) string {
	t, names, value, read := f.Type, g.fields[f], g.value(f), "v."+g.name(&f.Decl)+"()"
	var same string
	switch {
	case isBytes(t):
		g.use("bytes")
		same = fmt.Sprintf("bytes.Equal(%s, %s)", value, read)
	case isNumbers(t):
		same = fmt.Sprintf("serde.SameNumbers(%s, %s)", value, read)
	case t.Vector:
		at := ".At(i)"
		if t.Base == schema.BaseString {
			at = ".BytesAt(i)"
		}
		same = fmt.Sprintf("serde.SameElements(%s, %s.Len(), func(i int) bool { return %s })", value, read, g.same(t.Element(), value+"[i]", read+at))
	case t.Base == schema.BaseString:
		return g.same(t, value, "v."+names.bytes+"()")
	case isPointer(f):
		same = g.same(t, "*"+value, read)
	case t.Base == schema.BaseTable:
		same = g.same(t, value, read)
	default:
		return g.same(t, value, read)
	}
	return fmt.Sprintf("(%s != nil) == v.%s() && (%[1]s == nil || %[3]s)", value, names.has, same)
}

// same returns the condition that a struct's value of type t is what a view has read.
func (g *generator) same(t schema.Type, value, read string) string {
	switch {
	case t.Len > 0:
		return fmt.Sprintf("serde.SameElements(%s[:], %d, func(i int) bool { return %s })", value, t.Len, g.same(t.Element(), value+"[i]", read+"[i]"))
	case t.Base.IsFloat():
		return fmt.Sprintf("serde.SameFloat(%s, %s)", value, read)
	case t.Base.IsScalar():
		return value + " == " + read
	case t.Base == schema.BaseString:
		return value + " == string(" + read + ")"
	default:
		return read + ".verbatimSame(" + value + ")"
	}
}

func (g *generator) structSame(s *schema.Struct) {
	var same []string
	for _, f := range s.Fields {
		same = append(same, g.same(f.Type, "t."+g.name(&f.Decl), "s."+g.name(&f.Decl)))
	}
	g.p("\nfunc (s %s) verbatimSame(t %[1]s) bool {\nreturn %s\n}", g.name(&s.Decl), strings.Join(same, " &&\n"))
}

func (g *generator) unpackUnion(e *schema.Enum) {
	name, n := g.name(&e.Decl), g.unions[e]
	unknown := "verbatimUnknown" + name
	g.p(`
		// %[1]s stands for a member of a newer schema. Were that nil, it could be lost
		// unnoticed, and setting the field to nil would not clear it.
		type %[1]s serde.Member

		func (x %[1]s) %[3]s() %[2]s { return %[2]s(x.Tag) }

		func (%[1]s) %[4]s(b *serde.Builder) serde.Offset { return serde.UnknownMember(b, %[5]s) }

		// Unpack returns a copy of the member, or nil if there is none. For a member of a
		// newer schema it returns a placeholder, which cannot be sent.
		func (u %[6]s) Unpack() %[7]s { return u.verbatimUnpack(new(serde.Unpacker)) }

		func (u %[6]s) verbatimUnpack(unpacker *serde.Unpacker) %[7]s {`,
		unknown, n.tag, g.tagMethod(e), g.writeMethod(e), g.enumVar(e), n.view, name)
	for _, v := range members(e) {
		value := "v"
		if v.Type.Table != nil {
			value = "v.verbatimUnpack(unpacker)"
		} else if v.Type.Struct != nil {
			value = "new(v)"
		}
		if g.variants[v].holder != "" {
			value = "(" + g.holder(v) + ")(" + value + ")"
		}
		g.p("if v, ok := u.%s(); ok {\nreturn %s\n}", g.variants[v].accessor, value)
	}
	g.p("if m, ok := unpacker.Member(serde.Union(u)); ok {\nreturn %s(m)\n}\nreturn nil\n}", unknown)

	g.p("\nfunc (u %s) verbatimSame(x %s) bool {\nswitch x := x.(type) {", n.view, name)
	for _, v := range members(e) {
		accessor, value := g.variants[v].accessor, "x"
		if g.variants[v].holder != "" {
			value = "(" + g.memberType(v) + ")(x)"
		}
		same := g.same(v.Type, value, "v")
		if v.Type.Struct != nil {
			same = "x != nil && " + g.same(v.Type, "*"+value, "v")
		} else if v.Type.Table == nil {
			accessor = g.variants[v].bytes
		}
		g.p("case %s:\nv, ok := u.%s()\nreturn ok && %s", g.holder(v), accessor, same)
	}
	g.p("case %s:\nreturn serde.Member(x).Is(serde.Union(u))\n}\nreturn x == nil && u.Type() == 0\n}", unknown)
}
