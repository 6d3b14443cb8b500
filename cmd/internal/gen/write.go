package gen

import (
	"fmt"
	"math"
	"slices"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// write declares the method that encodes a table. See serde.TableWriter.
func (g *generator) write(t *schema.Table) {
	fields, typeOf := liveFields(t), g.tables[t].typeOf
	g.p(`
		// VerbatimWrite implements [serde.Message].
		func (x *%[1]s) VerbatimWrite(b *serde.Builder) serde.Offset {
			if x == nil {
				return serde.WriteView(b, %[2]s, serde.Table{})
			}
			if x.source != nil {
				if pos, done := serde.WriteSource(b, %[2]s, x.source, %[3]s(*x.source).verbatimSame(x)); done {
					return pos
				}
			}`, g.name(&t.Decl), typeOf, g.tables[t].view)
	for _, f := range fields {
		if f.Required && !alwaysWritten(f) {
			missing := g.value(f) + " == nil"
			if f.Nested != nil {
				missing = "len(" + g.value(f) + ") == 0"
			}
			g.p("if %s {\nreturn serde.Missing(b, %s, %q)\n}", missing, typeOf, f.Name)
		}
	}

	slots, size, widest := tableLayout(t)
	g.p("var w serde.TableWriter")
	g.p("if !w.Begin(b, %s, %d, %d, %d) {\nreturn 0\n}", typeOf, slots, size, widest)
	for ; widest > 0; widest /= 2 {
		for _, f := range fields {
			if _, align := f.Type.Layout(); align == widest {
				g.ifPresent(f, g.inline(f))
			}
			if f.Type.Base == schema.BaseUnion {
				if _, align := tagType(f.Type).Layout(); align == widest {
					g.ifPresent(f, g.inlineTag(f))
				}
			}
		}
	}
	g.p("w.Seal()")
	for _, f := range fields {
		if isIndirect(f.Type) && !f.Payload {
			g.ifPresent(f, g.link(f))
		}
	}
	g.writePayloads(slices.DeleteFunc(fields, func(f *schema.Field) bool { return !f.Payload }))
	g.p("return w.End()\n}")
}

// writePayloads writes the large ones last.
func (g *generator) writePayloads(payloads []*schema.Field) {
	link := func(f *schema.Field) string {
		size, _ := f.Type.Element().Layout()
		return fmt.Sprintf("w.Link(%d, serde.WritePayload(b, %s, %d))", f.ID, g.value(f), max(f.Align, size))
	}
	switch len(payloads) {
	case 0:
	case 1:
		g.ifPresent(payloads[0], link(payloads[0]))
	default:
		g.p("for _, large := range [...]bool{false, true} {")
		for _, f := range payloads {
			due := fmt.Sprintf("serde.IsLarge(%s) == large", g.value(f))
			if !f.Required {
				due = g.present(f) + " && " + due
			}
			g.p("if %s {\n%s\n}", due, link(f))
		}
		g.p("}")
	}
}

// tableLayout returns the length of t's vtable in slots, and the most bytes and
// the largest alignment that its fields need.
func tableLayout(t *schema.Table) (slots int, size int64, widest int) {
	widest = 4
	for _, f := range liveFields(t) {
		n, align := f.Type.Layout()
		if f.Type.Base == schema.BaseUnion {
			tagSize, tagAlign := tagType(f.Type).Layout()
			n, align = n+tagSize, max(align, tagAlign)
		}
		slots, size, widest = max(slots, f.ID+1), size+int64(n), max(widest, align)
	}
	return slots, size, widest
}

// isIndirect reports whether a table holds only an offset to values of type t.
func isIndirect(t schema.Type) bool { return t.Vector || t.Base > schema.BaseStruct }

// alwaysWritten reports whether f is a required string or vector. Go does not
// tell those apart when empty and when missing, so empty is what they are.
func alwaysWritten(f *schema.Field) bool {
	return f.Required && f.Nested == nil && (f.Type.Vector || f.Type.Base == schema.BaseString)
}

func (g *generator) value(f *schema.Field) string { return "x." + g.name(&f.Decl) }

// present returns the condition that f has to be written.
func (g *generator) present(f *schema.Field) string {
	base, value := f.Type.Base, g.value(f)
	switch {
	case f.Nested != nil:
		return "len(" + value + ") != 0" // no bytes are no FlatBuffer
	case base == schema.BaseString && !f.Type.Vector:
		return value + " != " + g.defaultValue(f)
	case f.Optional || !f.Type.IsScalar():
		return value + " != nil"
	case base == schema.BaseBool && hasDefault(f):
		return "!" + value
	case base == schema.BaseBool:
		return value
	case base.IsFloat() && math.IsNaN(f.Default.Float):
		g.use("math")
		return "!math.IsNaN(float64(" + value + "))"
	case base.IsFloat() && f.Default.Float == 0:
		// == would confuse the two zeros.
		g.use("math")
		bits := "0"
		if hasDefault(f) {
			bits = fmt.Sprintf("1<<%d", floatBits(base)-1)
		}
		return fmt.Sprintf("math.Float%dbits(%s) != %s", floatBits(base), value, bits)
	default:
		return value + " != " + g.defaultValue(f)
	}
}

func (g *generator) ifPresent(f *schema.Field, statement string) {
	if f.Required {
		g.p("%s", statement)
	} else {
		g.p("if %s {\n%s\n}", g.present(f), statement)
	}
}

// inline returns the statement that adds f to the table itself.
func (g *generator) inline(f *schema.Field) string {
	value := g.value(f)
	if f.Optional {
		value = "*" + value
	}
	switch t := f.Type; {
	case isIndirect(t):
		return fmt.Sprintf("w.Reserve(%d)", f.ID)
	case t.Base == schema.BaseStruct:
		return fmt.Sprintf("%s.verbatimStore(w.Field(%d, %d))", value, f.ID, t.Struct.Size)
	case t.Base == schema.BaseBool:
		return fmt.Sprintf("w.Bool(%d, %s)", f.ID, value)
	default:
		return fmt.Sprintf("serde.Put(&w, %d, %s)", f.ID, value)
	}
}

// inlineTag returns the statement that adds the tag, or the tags, of a union field.
func (g *generator) inlineTag(f *schema.Field) string {
	if f.Type.Vector {
		return fmt.Sprintf("w.Reserve(%d)", f.ID-1)
	}
	return fmt.Sprintf("serde.Put(&w, %d, %s.%s())", f.ID-1, g.value(f), g.tagMethod(f.Type.Enum))
}

// link returns the statements that write an indirect field's value and refer to it.
func (g *generator) link(f *schema.Field) (statements string) {
	if e := f.Type.Enum; f.Type.Vector && f.Type.Base == schema.BaseUnion {
		statements = fmt.Sprintf("w.Link(%d, serde.WriteTags(b, %s, %s.%s))\n", f.ID-1, g.value(f), g.name(&e.Decl), g.tagMethod(e))
	}
	if f.Align > 4 && isIndirect(f.Type.Element()) {
		statements += fmt.Sprintf("serde.Align(b, %d)\n", f.Align)
	}
	return statements + fmt.Sprintf("w.Link(%d, %s)", f.ID, g.object(f))
}

// object returns the call that writes what an indirect field refers to.
func (g *generator) object(f *schema.Field) string {
	t, value := f.Type, g.value(f)
	if t.Vector && keyOf(t) != nil {
		value = fmt.Sprintf("serde.Sorted(%s, (%s).verbatimCompare)", value, g.goType(t.Element()))
	}
	switch {
	case t.Base == schema.BaseUnion && t.Vector:
		return fmt.Sprintf("serde.WriteUnions(b, %s, %s.%s)", value, g.name(&t.Enum.Decl), g.writeMethod(t.Enum))
	case t.Base == schema.BaseUnion:
		return value + "." + g.writeMethod(t.Enum) + "(b)"
	case !t.Vector && t.Base == schema.BaseString:
		return "serde.WriteString(b, " + value + ")"
	case !t.Vector:
		return value + ".VerbatimWrite(b)"
	case t.Base == schema.BaseString:
		return "serde.WriteStrings(b, " + value + ")"
	case t.Base == schema.BaseTable:
		return "serde.WriteTables(b, " + value + ")"
	}
	size, align := t.Element().Layout()
	align = max(align, f.Align)
	switch t.Base {
	case schema.BaseStruct:
		return fmt.Sprintf("serde.WriteStructs(b, %s, %d, %d, (*%s).verbatimStore)", value, size, align, g.name(&t.Struct.Decl))
	case schema.BaseBool:
		return fmt.Sprintf("serde.WriteBools(b, %s, %d)", value, align)
	default:
		return fmt.Sprintf("serde.WriteNumbers(b, %s, %d)", value, align)
	}
}
