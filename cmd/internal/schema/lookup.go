package schema

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file finds the type that a name stands for. flatc reads from top to bottom
// and binds each name as early as it can, so among namesakes the order of the
// definitions decides. To choose another would change what is on the wire.

// lookup finds the type of a field.
func (r *resolver) lookup(ref typeRef) Type {
	t := Type{Base: builtinTypes[ref.name]}
	if t.Base == 0 {
		t = r.outward(ref, func(t Type) bool { return t.Enum != nil && r.precedes(t, ref.pos) })
	}
	if t.Base == 0 && r.lookupOwn(ref).Base == 0 {
		t = r.outward(ref, func(t Type) bool { return t.Enum != nil && r.readBefore(t, ref.pos) })
	}
	if t.Base == 0 {
		t = r.lookupRecord(ref)
	}
	t.Vector, t.Len = ref.vector, ref.len
	return t
}

// lookupRecord finds a table or struct, or failing that any type of the name.
func (r *resolver) lookupRecord(ref typeRef) Type {
	t := cmp.Or(
		r.lookupOwn(ref),
		// The file does not stand alone: it relies on what others include, or on a cycle.
		r.outward(ref, func(t Type) bool { return t.Enum == nil && r.readBefore(t, ref.pos) }),
		r.first(ref.name, func(pos Pos) bool { return r.order[pos.File] > r.order[ref.pos.File] }),
		r.outward(ref, func(Type) bool { return true }),
	)
	if t.Base == 0 {
		failf(ref.pos, "unknown type %s%s", ref.name, r.suggestType(ref))
	}
	return t
}

// lookupOwn is lookupRecord within the file of ref and those that it includes.
func (r *resolver) lookupOwn(ref typeRef) Type {
	file := ref.pos.File
	return cmp.Or(
		Type{Base: builtinTypes[ref.name]},
		r.outward(ref, func(t Type) bool { return t.Enum == nil && r.precedes(t, ref.pos) }),
		r.first(ref.name, func(pos Pos) bool { return pos.File == file && ref.pos.before(pos) }),
		r.outward(ref, func(t Type) bool { return t.Decl().Pos.File == file || r.precedes(t, ref.pos) }),
	)
}

func (r *resolver) lookupTable(ref typeRef, role string) *Table {
	t := r.lookupRecord(ref)
	if t.Table == nil {
		failf(ref.pos, "%s must be a table, and %s is not; wrap it in one", role, ref.name)
	}
	return t.Table
}

// lookupRoot finds a root_type, which alone is first taken as a full name.
func (r *resolver) lookupRoot(ref typeRef) *Table {
	if t := r.types[ref.name]; t.Table != nil && r.precedes(t, ref.pos) {
		return t.Table
	}
	return r.lookupTable(ref, "root_type")
}

// outward searches the namespace where ref is used, and then those around it.
func (r *resolver) outward(ref typeRef, wanted func(Type) bool) Type {
	for namespace := ref.namespace; ; namespace = namespace[:max(strings.LastIndexByte(namespace, '.'), 0)] {
		if t, ok := r.types[qualify(namespace, ref.name)]; ok && wanted(t) {
			return t
		}
		if namespace == "" {
			return Type{}
		}
	}
}

// first returns the table or struct of a name, in whatever namespace, that is read
// first of those at a wanted place.
func (r *resolver) first(name string, wanted func(Pos) bool) (first Type) {
	var at Pos
	for _, t := range r.records[name] { // they are in the order of their files
		if pos := t.Decl().Pos; wanted(pos) && (first.Base == 0 || pos.File == at.File && pos.before(at)) {
			first, at = t, pos
		}
	}
	return first
}

// precedes reports whether t is defined before pos in its file, or in a file that
// is included there and read before it.
func (r *resolver) precedes(t Type, pos Pos) bool {
	defined := t.Decl().Pos
	if defined.File == pos.File {
		return defined.before(pos)
	}
	return r.earlier[pos.File][defined.File]
}

// readBefore reports whether t is defined in a file that is read before that of pos.
func (r *resolver) readBefore(t Type, pos Pos) bool {
	return r.order[t.Decl().Pos.File] < r.order[pos.File]
}

// before orders two places in one file.
func (p Pos) before(q Pos) bool { return cmp.Or(p.Line-q.Line, p.Column-q.Column) < 0 }

// earlierFiles returns, by path, the files that each includes at any remove and
// that precede it.
func earlierFiles(files []parsed) map[string]map[string]bool {
	earlier := map[string]map[string]bool{}
	for _, p := range files {
		set := map[string]bool{}
		for _, f := range p.included {
			if theirs, ok := earlier[f.Path]; ok {
				maps.Copy(set, theirs)
				set[f.Path] = true
			}
		}
		earlier[p.file.Path] = set
	}
	return earlier
}

func (r *resolver) suggestType(ref typeRef) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(r.types)) {
		if strings.HasSuffix(name, "."+ref.name) {
			return "; did you mean " + name + "?"
		}
		names = append(names, strings.TrimPrefix(name, ref.namespace+"."), name)
	}
	if ref.name == "bytes" {
		return "; did you mean [ubyte]?"
	}
	if hint := suggest(ref.name, append(names, slices.Sorted(maps.Keys(builtinTypes))...)); hint != "" {
		return hint
	}
	return "; define it, or include the file that does"
}
