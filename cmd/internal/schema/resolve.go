package schema

import (
	"maps"
	"slices"
)

// builtinAttributes need no declaration. Most concern other languages.
var builtinAttributes = []string{
	"bit_flags", "cpp_ptr_type", "cpp_ptr_type_get", "cpp_str_flex_ctor", "cpp_str_type", "cpp_type",
	"csharp_partial", "deprecated", "flexbuffer", "force_align", "hash", "id", "idempotent", "key",
	"native_custom_alloc", "native_default", "native_inline", "native_type", "native_type_pack_name",
	"nested_flatbuffer", "original_order", "private", "required", "shared", "streaming",
}

// A resolver gives meaning to parsed files. Any definition may refer to any
// other, whatever their order.
type resolver struct {
	types      map[string]Type            // by full name
	records    map[string][]Type          // tables and structs, by full name and by plain name
	earlier    map[string]map[string]bool // see earlierFiles
	order      map[string]int             // of each path among the files
	attributes map[string]bool
	open       map[*Struct]bool // being laid out
}

func resolve(files []parsed) *Schema {
	r := &resolver{
		types: map[string]Type{}, records: map[string][]Type{}, earlier: earlierFiles(files),
		order: map[string]int{}, attributes: map[string]bool{}, open: map[*Struct]bool{},
	}
	for _, name := range builtinAttributes {
		r.attributes[name] = true
	}
	s := new(Schema)
	for i, p := range files {
		r.order[p.file.Path] = i
		s.Files = append(s.Files, p.file)
		for _, name := range p.attributes {
			r.attributes[name] = true
		}
	}
	types, services := scope{}, scope{}
	for _, f := range s.Files {
		r.declareTypes(types, f)
	}
	// Defaults need the values of enums.
	for _, f := range s.Files {
		for _, e := range f.Enums {
			r.enum(e)
		}
	}
	for _, p := range files {
		for _, st := range p.file.Structs {
			r.layOut(st)
		}
		for _, t := range p.file.Tables {
			r.table(t)
		}
		for _, svc := range p.file.Services {
			r.declare(services, &svc.Decl)
			r.service(svc)
		}
		if p.root != nil {
			p.file.Root = r.lookupRoot(*p.root)
		}
	}
	return s
}

// A scope records where each of its names was declared.
type scope map[string]Pos

// declare checks that d is new to s and that its attributes are known.
func (r *resolver) declare(s scope, d *Decl) {
	if first, ok := s[d.FullName()]; ok {
		failf(d.Pos, "%s is already defined at %v; rename one of them", d.FullName(), first)
	}
	s[d.FullName()] = d.Pos
	for _, a := range d.Attributes {
		switch {
		case a.Name == "offset64" || a.Name == "vector64":
			failf(a.Pos, "64-bit offsets (%s) are not supported; remove the attribute, and stream what exceeds 2 GiB", a.Name)
		case !r.attributes[a.Name]:
			hint := suggest(a.Name, slices.Sorted(maps.Keys(r.attributes)))
			if hint == "" {
				hint = `; declare it with: attribute "` + a.Name + `";`
			}
			failf(a.Pos, "unknown attribute %q%s", a.Name, hint)
		}
	}
}

func (r *resolver) declareTypes(s scope, f *File) {
	add := func(d *Decl, t Type) {
		if builtinTypes[d.Name] != 0 {
			failf(d.Pos, "%s is a built-in type; choose another name", d.Name)
		}
		r.declare(s, d)
		r.types[d.FullName()] = t
		if t.Enum == nil {
			for _, name := range slices.Compact([]string{d.Name, d.FullName()}) {
				r.records[name] = append(r.records[name], t)
			}
		}
	}
	for _, e := range f.Enums {
		e.Base = enumBase(e)
		if e.Union {
			add(&e.Decl, Type{Base: BaseUnion, Enum: e})
		} else {
			add(&e.Decl, Type{Base: e.Base, Enum: e})
		}
	}
	for _, st := range f.Structs {
		add(&st.Decl, Type{Base: BaseStruct, Struct: st})
	}
	for _, t := range f.Tables {
		add(&t.Decl, Type{Base: BaseTable, Table: t})
	}
}

func (r *resolver) service(s *Service) {
	if len(s.Methods) == 0 {
		failf(s.Pos, "service %s has no methods", s.Name)
	}
	names := scope{}
	for _, m := range s.Methods {
		r.declare(names, &m.Decl)
		m.Request = r.lookupTable(m.request, "a request")
		m.Reply = r.lookupTable(m.reply, "a reply")
		if a := m.Attribute("streaming"); a != nil {
			m.ClientStreams = a.Value == "client" || a.Value == "bidi"
			m.ServerStreams = a.Value == "server" || a.Value == "bidi"
			if !m.ClientStreams && !m.ServerStreams && a.Value != "none" {
				failf(a.Pos, `streaming is %q; it must be "none", "client", "server" or "bidi"`, a.Value)
			}
		}
	}
}
