package compat

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

func typeName(t schema.Type) string {
	name := t.Base.String()
	if d := t.Decl(); d != nil && t.Base.IsInteger() {
		name = d.Name + " (" + name + ")"
	} else if d != nil {
		name = name + " " + d.Name
	}
	switch {
	case t.Vector:
		return "[" + name + "]"
	case t.Len > 0:
		return fmt.Sprintf("[%s:%d]", name, t.Len)
	}
	return name
}

// types compares the types of what is named, and reports whether they are of one kind.
func (c *comparison) types(pos schema.Pos, name string, was, is schema.Type) bool {
	wasSize, _ := was.Element().Layout()
	isSize, _ := is.Element().Layout()
	signChanged := was.Base != is.Base && was.Base.IsInteger() && is.Base.IsInteger() && wasSize == isSize
	switch {
	case was.Vector != is.Vector || was.Len != is.Len || was.Base != is.Base && !signChanged:
		c.breaks(pos, "%s changed type from %s to %s", name, typeName(was), typeName(is))
		return false
	case signChanged:
		c.warn(pos, "%s changed type from %s to %s; that is safe only if every value fits both", name, typeName(was), typeName(is))
	case (was.Enum == nil) != (is.Enum == nil):
		c.warn(pos, "%s changed type from %s to %s; that changes code and JSON, but not the wire", name, typeName(was), typeName(is))
	}
	switch {
	case was.Table != nil:
		c.table(was.Table, is.Table)
	case was.Struct != nil:
		c.record(was.Struct, is.Struct)
	case was.Enum != nil && is.Enum != nil:
		c.enum(was.Enum, is.Enum)
	}
	return true
}

func findField(fields []*schema.Field, match func(*schema.Field) bool) *schema.Field {
	if i := slices.IndexFunc(fields, match); i >= 0 {
		return fields[i]
	}
	return nil
}

func (c *comparison) table(was, is *schema.Table) {
	if !c.firstTime(&was.Decl, &is.Decl) {
		return
	}
	for _, f := range was.Fields {
		name := is.FullName() + "." + f.Name
		sameName := findField(is.Fields, func(g *schema.Field) bool { return g.Name == f.Name })
		sameNumber := findField(is.Fields, func(g *schema.Field) bool { return g.ID == f.ID })
		switch {
		case sameName != nil && sameName != sameNumber && !f.Deprecated && (sameNumber == nil || !sameNumber.Deprecated):
			c.breaks(sameName.Pos, "%s moved from id %d to id %d; add fields at the end, and deprecate instead of removing", name, f.ID, sameName.ID)
		case sameNumber == nil || sameNumber != sameName && !sameNumber.Deprecated && findField(was.Fields, func(g *schema.Field) bool { return g.Name == sameNumber.Name }) != nil:
			c.breaks(is.Pos, "%s (id %d) was removed; keep it, and mark it (deprecated)", name, f.ID)
		default:
			c.field(name, f, sameNumber)
		}
	}
	for _, g := range is.Fields {
		if g.Required && !g.Deprecated && findField(was.Fields, func(f *schema.Field) bool { return f.ID == g.ID }) == nil {
			c.breaks(g.Pos, "the new field %s.%s is required, and old messages lack it", is.FullName(), g.Name)
		}
	}
	c.key(&is.Decl, was.Fields, is.Fields)
}

func (c *comparison) field(name string, was, is *schema.Field) {
	switch wasRequired, isRequired := was.Required && !was.Deprecated, is.Required && !is.Deprecated; {
	case wasRequired && !isRequired:
		c.breaks(is.Pos, "%s is no longer required, and old readers refuse messages that lack it", name)
	case isRequired && !wasRequired:
		c.breaks(is.Pos, "%s became required, and old messages may lack it", name)
	}
	if is.Deprecated || !c.types(is.Pos, name, was.Type, is.Type) {
		return
	}
	if was.Name != is.Name {
		c.warn(is.Pos, "%s was renamed to %s; that changes code and JSON, but not the wire", name, is.Name)
	}
	if was.Optional != is.Optional || was.DefaultBits() != is.DefaultBits() || was.Default.String != is.Default.String {
		c.breaks(is.Pos, "the default of %s changed from %s to %s; defaults are not sent, so each end reads its own", name, defaultOf(was), defaultOf(is))
	}
	switch {
	case was.Nested != nil && is.Nested != nil:
		c.table(was.Nested, is.Nested)
	case was.Nested != is.Nested || was.Flex != is.Flex:
		c.breaks(is.Pos, "%s gained or lost nested_flatbuffer or flexbuffer; a reader with the attribute refuses other bytes", name)
	}
	if was.Payload && !is.Payload {
		c.warn(is.Pos, "%s is no longer a payload; the wire is the same, but it lands neither on a page nor in the buffer of rpc.Into", name)
	}
	c.hash(name, was, is)
}

func (c *comparison) hash(name string, was, is *schema.Field) {
	if was.Hash != is.Hash {
		c.warn(is.Pos, "the hash of %s changed from %q to %q; strings in JSON become other numbers", name, was.Hash, is.Hash)
	}
}

func defaultOf(f *schema.Field) string {
	switch base, value := f.Type.Base, f.Default; {
	case f.Optional:
		return "null"
	case base == schema.BaseString:
		return strconv.Quote(value.String)
	case base == schema.BaseBool:
		return strconv.FormatBool(value.Int != 0)
	case base == schema.BaseFloat32:
		return fmt.Sprint(math.Float32frombits(uint32(f.DefaultBits())))
	case base == schema.BaseFloat64:
		return fmt.Sprint(value.Float)
	default:
		return base.FormatInt(value.Int)
	}
}

func (c *comparison) key(owner *schema.Decl, was, is []*schema.Field) {
	isKey := func(f *schema.Field) bool { return f.Key }
	old, current := findField(was, isKey), findField(is, isKey)
	if (old == nil) != (current == nil) || old != nil && (old.ID != current.ID || old.Offset != current.Offset) {
		c.breaks(owner.Pos, "the key of %s changed; a lookup misses in vectors that the other end sorted", owner.FullName())
	}
}

func (c *comparison) record(was, is *schema.Struct) {
	if !c.firstTime(&was.Decl, &is.Decl) {
		return
	}
	if len(was.Fields) != len(is.Fields) || was.Size != is.Size || was.Align != is.Align {
		c.breaks(is.Pos, "the struct %s changed from %s to %s; a struct can never change, so define another", is.FullName(), layoutOf(was), layoutOf(is))
		return
	}
	for i, f := range was.Fields {
		g, name := is.Fields[i], is.FullName()+"."+f.Name
		switch sameName := findField(is.Fields, func(g *schema.Field) bool { return g.Name == f.Name }); {
		case sameName != nil && sameName != g:
			c.breaks(sameName.Pos, "%s moved within its struct", name)
		case c.types(g.Pos, name, f.Type, g.Type) && sameName == nil:
			c.warn(g.Pos, "%s was renamed to %s; that changes code and JSON, but not the wire", name, g.Name)
		}
		c.hash(name, f, g)
	}
	c.key(&is.Decl, was.Fields, is.Fields)
}

func layoutOf(s *schema.Struct) string {
	return fmt.Sprintf("%d fields in %d bytes aligned to %d", len(s.Fields), s.Size, s.Align)
}

func (c *comparison) enum(was, is *schema.Enum) {
	if !c.firstTime(&was.Decl, &is.Decl) {
		return
	}
	if was.Union && was.Base != is.Base {
		c.breaks(is.Pos, "the tag of %s changed type from %v to %v", is.FullName(), was.Base, is.Base)
	}
	for _, v := range was.Values {
		name, value := is.FullName()+"."+v.Name, was.Base.FormatInt(v.Value)
		sameName := slices.IndexFunc(is.Values, func(w *schema.EnumValue) bool { return w.Name == v.Name })
		sameNumber := slices.IndexFunc(is.Values, func(w *schema.EnumValue) bool { return w.Value == v.Value })
		if sameName >= 0 && is.Values[sameName].Value == v.Value {
			sameNumber = sameName // a value may have several names
		}
		switch {
		case sameName >= 0 && sameName != sameNumber:
			w := is.Values[sameName]
			c.breaks(w.Pos, "%s changed from %s to %s; add values at the end, or number them", name, value, is.Base.FormatInt(w.Value))
		case sameNumber < 0 || sameName < 0 && slices.ContainsFunc(was.Values, func(w *schema.EnumValue) bool { return w.Name == is.Values[sameNumber].Name && w.Value != v.Value }):
			c.breaks(is.Pos, "%s (%s) was removed, and old messages may hold it", name, value)
		default:
			w := is.Values[sameNumber]
			if (v.Type.Base == 0 || c.types(w.Pos, name, v.Type, w.Type)) && sameName < 0 {
				c.warn(w.Pos, "%s was renamed to %s; that changes code and JSON, but not the wire", name, w.Name)
			}
		}
	}
}
