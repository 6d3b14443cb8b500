package gen

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// This file declares the run-time descriptions: serde.Type and its parts.

func (g *generator) enumVar(e *schema.Enum) string     { return "verbatimEnum" + g.name(&e.Decl) }
func (g *generator) structVar(s *schema.Struct) string { return "verbatimStruct" + g.name(&s.Decl) }

func kind(b schema.Base) string { return "serde.Kind" + exported(b.String()) }

// detail returns the field of a description that says more about t, and its
// value. Both are empty if the kind says it all.
func (g *generator) detail(t schema.Type) (field, value string) {
	switch {
	case t.Enum != nil:
		return "Enum", g.enumVar(t.Enum)
	case t.Struct != nil:
		return "Struct", g.structVar(t.Struct)
	case t.Table != nil:
		return "Table", g.tables[t.Table].typeOf
	}
	return "", ""
}

// item returns ", field: value", or nothing for a zero value.
func item[T comparable](field string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf(", %s: %v", field, value)
}

// quoted is like item for a string.
func quoted(field, value string) string {
	if value == "" {
		return ""
	}
	return item(field, strconv.Quote(value))
}

func (g *generator) describeEnum(e *schema.Enum) {
	g.p("\nvar %s = &serde.EnumType{Name: %q, Kind: %s, Values: []serde.EnumValue{", g.enumVar(e), e.FullName(), kind(e.Base))
	for _, v := range e.Ascending() {
		member := ""
		if v.Type.Base != 0 {
			member = item("Kind", kind(v.Type.Base)) + item(g.detail(v.Type))
		}
		g.p("{Name: %q, Value: %d%s},", v.Name, v.Value, member)
	}
	g.p("}%s%s}", item("Flags", e.Flags), item("Union", e.Union))
}

func (g *generator) describeStruct(s *schema.Struct) {
	g.p("\nvar %s = &serde.StructType{Name: %q, Size: %d, Align: %d, Fields: []serde.StructField{", g.structVar(s), s.FullName(), s.Size, s.Align)
	for _, f := range s.Fields {
		g.p("{Name: %q, Offset: %d, Kind: %s%s},", f.Name, f.Offset, kind(f.Type.Base), item("Len", f.Type.Len)+item("Key", f.Key)+quoted("Hash", f.Hash)+item(g.detail(f.Type)))
	}
	g.p("}}")
}

func (g *generator) describeTable(t *schema.Table) {
	typeOf := g.tables[t].typeOf
	g.p("\n// %s describes the table %s.", typeOf, t.FullName())
	g.p("var %s = &serde.Type{Name: %q%s, Fields: []serde.Field{", typeOf, t.FullName(), quoted("Identifier", g.identifiers[t]))

	index := 0
	describe := func(name string, slot int, base schema.Base, typ schema.Type, rest string) {
		field, value := g.detail(typ)
		if g.graph.reaches(typ, t) {
			g.links = append(g.links, fmt.Sprintf("%s.Fields[%d].%s = %s", typeOf, index, field, value))
			value = ""
		}
		g.p("{Name: %q, Slot: %d, Kind: %s%s%s%s},", name, slot, kind(base), item("Vector", typ.Vector), rest, item(field, value))
		index++
	}
	fields := liveFields(t)
	slices.SortFunc(fields, func(a, b *schema.Field) int { return cmp.Compare(a.ID, b.ID) })
	for _, f := range fields {
		if f.Type.Base == schema.BaseUnion {
			describe(f.Name+"_type", f.ID-1, f.Type.Enum.Base, f.Type, "")
		}
		describe(f.Name, f.ID, f.Type.Base, content(f),
			item("Required", f.Required)+item("Align", f.Align)+item("Key", f.Key)+item("Optional", f.Optional)+item("Flex", f.Flex)+item("Payload", f.Payload)+
				item("Default", f.DefaultBits())+quoted("DefaultString", f.Default.String)+quoted("Hash", f.Hash))
	}
	g.p("}%s%s}", item("Slots", t.Slots()), item("HasPayload", slices.ContainsFunc(fields, func(f *schema.Field) bool { return f.Payload })))
}

// content returns the type of f or, for a nested FlatBuffer, of what its bytes hold.
func content(f *schema.Field) schema.Type {
	if f.Nested != nil {
		return schema.Type{Base: schema.BaseTable, Table: f.Nested, Vector: true}
	}
	return f.Type
}

// A graph answers which tables can contain which.
type graph struct {
	within map[*schema.Table]map[*schema.Table]bool // each table included
}

func newGraph() *graph { return &graph{map[*schema.Table]map[*schema.Table]bool{}} }

// reaches reports whether a value of type from can be or contain the table to.
func (g *graph) reaches(from schema.Type, to *schema.Table) bool {
	return slices.ContainsFunc(tablesOf(from), func(t *schema.Table) bool {
		if g.within[t] == nil {
			g.within[t] = map[*schema.Table]bool{}
			visit(t, g.within[t])
		}
		return g.within[t][to]
	})
}

func visit(t *schema.Table, seen map[*schema.Table]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	for _, f := range liveFields(t) {
		for _, next := range tablesOf(content(f)) {
			visit(next, seen)
		}
	}
}

// tablesOf returns the tables that a value of type t can be.
func tablesOf(t schema.Type) (tables []*schema.Table) {
	switch t.Base {
	case schema.BaseTable:
		tables = append(tables, t.Table)
	case schema.BaseUnion:
		for _, v := range members(t.Enum) {
			tables = append(tables, tablesOf(v.Type)...)
		}
	}
	return tables
}
