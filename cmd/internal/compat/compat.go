// Package compat finds the changes between two versions of a schema that keep
// programs built from one from understanding programs built from the other.
//
// It compares what is on the wire. Types are paired by where they are used, from
// root types and methods down, and also by name; fields by id; values by number.
package compat

import (
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// A Change is a difference that matters.
type Change struct {
	// Pos is in the new schema, unless there is nothing there to point to.
	Pos     schema.Pos
	Message string
	// Breaking is false for a change that is safe on some condition, or that
	// affects only source code and JSON.
	Breaking bool
}

func (c Change) String() string {
	if c.Breaking {
		return fmt.Sprintf("%v: breaking: %s", c.Pos, c.Message)
	}
	return fmt.Sprintf("%v: warning: %s", c.Pos, c.Message)
}

type comparison struct {
	changes []Change
	seen    map[[2]*schema.Decl]bool
	paired  map[*schema.Decl]bool // of the old schema
}

func (c *comparison) breaks(pos schema.Pos, format string, args ...any) {
	c.changes = append(c.changes, Change{pos, fmt.Sprintf(format, args...), true})
}

func (c *comparison) warn(pos schema.Pos, format string, args ...any) {
	c.changes = append(c.changes, Change{pos, fmt.Sprintf(format, args...), false})
}

// firstTime reports whether two definitions have yet to be compared.
func (c *comparison) firstTime(was, is *schema.Decl) bool {
	pair := [2]*schema.Decl{was, is}
	seen := c.seen[pair]
	c.seen[pair], c.paired[was] = true, true
	return !seen
}

// Compare returns the changes from one schema to the next. Each was loaded from
// one file.
func Compare(was, is *schema.Schema) []Change {
	c := comparison{seen: map[[2]*schema.Decl]bool{}, paired: map[*schema.Decl]bool{}}
	c.root(was.Files[len(was.Files)-1], is.Files[len(is.Files)-1])
	old, current := indexOf(was), indexOf(is)
	for _, s := range old.services {
		if i := slices.IndexFunc(current.services, func(t *schema.Service) bool { return t.FullName() == s.FullName() }); i >= 0 {
			c.service(s, current.services[i])
		} else {
			c.breaks(s.Pos, "the service %s is gone; calls name it, with its namespace", s.FullName())
		}
	}
	for _, d := range old.decls {
		if t, ok := current.types[d.FullName()]; ok {
			c.types(t.Decl().Pos, d.FullName(), old.types[d.FullName()], t)
		}
	}
	for _, d := range old.decls {
		if _, ok := current.types[d.FullName()]; !ok && !c.paired[d] {
			c.warn(d.Pos, "%s is gone; that is safe only if nothing stores or sends it on its own", d.FullName())
		}
	}
	return c.changes
}

// An index has the definitions of all of a schema's files.
type index struct {
	decls    []*schema.Decl
	types    map[string]schema.Type
	services []*schema.Service
}

func indexOf(s *schema.Schema) index {
	x := index{types: map[string]schema.Type{}}
	add := func(t schema.Type) {
		x.decls, x.types[t.Decl().FullName()] = append(x.decls, t.Decl()), t
	}
	for _, f := range s.Files {
		x.services = append(x.services, f.Services...)
		for _, e := range f.Enums {
			if e.Union {
				add(schema.Type{Base: schema.BaseUnion, Enum: e})
			} else {
				add(schema.Type{Base: e.Base, Enum: e})
			}
		}
		for _, st := range f.Structs {
			add(schema.Type{Base: schema.BaseStruct, Struct: st})
		}
		for _, t := range f.Tables {
			add(schema.Type{Base: schema.BaseTable, Table: t})
		}
	}
	return x
}

func (c *comparison) root(was, is *schema.File) {
	top := schema.Pos{File: is.Path, Line: 1, Column: 1}
	if was.Identifier != is.Identifier {
		c.breaks(top, "file_identifier changed from %q to %q; readers that check it refuse the other's files", was.Identifier, is.Identifier)
	}
	switch {
	case was.Root == nil:
	case is.Root == nil:
		c.warn(top, "root_type %s is gone", was.Root.FullName())
	default:
		c.table(was.Root, is.Root)
	}
}

func (c *comparison) service(was, is *schema.Service) {
	for _, m := range was.Methods {
		i := slices.IndexFunc(is.Methods, func(n *schema.Method) bool { return n.Name == m.Name })
		if i < 0 {
			c.breaks(is.Pos, "the method %s/%s is gone; old clients call it", is.FullName(), m.Name)
			continue
		}
		n := is.Methods[i]
		if m.ClientStreams != n.ClientStreams || m.ServerStreams != n.ServerStreams {
			c.breaks(n.Pos, "the method %s/%s changed how it streams; add a method instead", is.FullName(), m.Name)
		}
		c.table(m.Request, n.Request)
		c.table(m.Reply, n.Reply)
	}
}
