package gen

import (
	"go/token"
	"path/filepath"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

// A scope is a set of Go names that are taken.
type scope map[string]bool

func newScope(reserved ...string) scope {
	s := scope{}
	for _, name := range reserved {
		s[name] = true
	}
	return s
}

// claim takes name, with as many underscores after it as make it new.
func (s scope) claim(name string) string {
	for s[name] {
		name += "_"
	}
	s[name] = true
	return name
}

// vetMethods are names that go vet allows only with the standard library's
// signatures.
var vetMethods = []string{
	"GobDecode", "GobEncode", "MarshalJSON", "MarshalXML", "ReadByte", "ReadRune",
	"UnmarshalJSON", "UnmarshalXML", "UnreadByte", "UnreadRune", "WriteByte",
}

// names holds the Go name of everything in a schema.
type names struct {
	pkg      scope
	decls    map[*schema.Decl]string // types, constants, fields and methods
	tables   map[*schema.Table]tableNames
	fields   map[*schema.Field]fieldNames
	unions   map[*schema.Enum]unionNames
	variants map[*schema.EnumValue]variantNames
	services map[*schema.Service]serviceNames
}

type (
	tableNames   struct{ view, orView, typeOf, verify, construct, unpackKnown string }
	fieldNames   struct{ has, bytes, tag, byKey, nested string }
	unionNames   struct{ tag, view string }
	serviceNames struct{ server, unimplemented, register, client, newClient, group, newGroup string }

	// variantNames are a union member's accessors, and the type that stands
	// for it in the union if its own cannot.
	variantNames struct{ accessor, bytes, holder string }
)

// nameAll names the files in order, so that a file's names do not depend on
// those that include it. Within a file, the schema's own names come before
// derived ones.
func nameAll(s *schema.Schema) *names {
	n := &names{
		pkg:      scope{},
		decls:    map[*schema.Decl]string{},
		tables:   map[*schema.Table]tableNames{},
		fields:   map[*schema.Field]fieldNames{},
		unions:   map[*schema.Enum]unionNames{},
		variants: map[*schema.EnumValue]variantNames{},
		services: map[*schema.Service]serviceNames{},
	}
	services := scope{}
	for _, f := range s.Files {
		n.nameTypes(f)
		for _, svc := range f.Services {
			n.nameService(svc, definitionName(services, &svc.Decl))
		}
		for _, t := range f.Tables {
			n.nameTable(t)
		}
		for _, st := range f.Structs {
			fields := scope{}
			for _, field := range st.Fields {
				n.decls[&field.Decl] = fields.claim(camel(field.Name))
			}
		}
		for _, e := range f.Enums {
			n.nameEnum(e)
		}
	}
	return n
}

// name returns the Go name of a declaration.
func (n *names) name(d *schema.Decl) string { return n.decls[d] }

func (n *names) nameTypes(f *schema.File) {
	var decls []*schema.Decl
	for _, t := range f.Tables {
		decls = append(decls, &t.Decl)
	}
	for _, s := range f.Structs {
		decls = append(decls, &s.Decl)
	}
	for _, e := range f.Enums {
		decls = append(decls, &e.Decl)
	}
	// Of namesakes, the one in the file's last namespace keeps the plain name.
	for _, main := range []bool{true, false} {
		for _, d := range decls {
			if main == (d.Namespace == f.Namespace) {
				n.decls[d] = definitionName(n.pkg, d)
			}
		}
	}
}

// definitionName claims d's name, qualified by its namespace if it is taken.
func definitionName(s scope, d *schema.Decl) string {
	name := exported(d.Name)
	if s[name] && d.Namespace != "" {
		name = camel(lastPart(d.Namespace)) + name
	}
	return s.claim(name)
}

func (n *names) nameService(s *schema.Service, name string) {
	n.decls[&s.Decl] = name
	derived := serviceNames{
		server:        n.pkg.claim(name + "Server"),
		unimplemented: n.pkg.claim("Unimplemented" + name + "Server"),
		register:      n.pkg.claim("Register" + name + "Server"),
		client:        n.pkg.claim(name + "Client"),
		newClient:     n.pkg.claim("New" + name + "Client"),
	}
	if slices.ContainsFunc(s.Methods, isUnary) {
		derived.group, derived.newGroup = n.pkg.claim(name+"GroupClient"), n.pkg.claim("New"+name+"GroupClient")
	}
	n.services[s] = derived
	methods := newScope(vetMethods...)
	for _, m := range s.Methods {
		n.decls[&m.Decl] = methods.claim(camel(m.Name))
	}
}

func (n *names) nameTable(t *schema.Table) {
	name := n.name(&t.Decl)
	derived := tableNames{
		view:   n.pkg.claim(name + "View"),
		orView: n.pkg.claim(name + "OrView"),
		typeOf: n.pkg.claim("TypeOf" + name),
		verify: n.pkg.claim("Verify" + name),
	}
	if slices.ContainsFunc(liveFields(t), hasDefault) {
		derived.construct = n.pkg.claim("New" + name)
	}

	// A field of the struct and its accessor on the view share one name.
	fields := newScope(append([]string{"String", "Unpack", "Forward", "VerbatimType", "VerbatimWrite"}, vetMethods...)...)
	if looksLikeError(t) {
		for _, reserved := range []string{"Format", "Is", "As", "Unwrap"} {
			fields.claim(reserved)
		}
	}
	for _, f := range liveFields(t) {
		n.decls[&f.Decl] = fields.claim(camel(f.Name))
	}
	for _, f := range liveFields(t) {
		var derived fieldNames
		switch name := camel(f.Name); {
		case f.Type.Base == schema.BaseUnion:
			derived.tag = fields.claim(name + "Type")
			if f.Type.Vector {
				derived.has = fields.claim("Has" + name)
			}
		case f.Type.Base == schema.BaseString && !f.Type.Vector:
			derived.bytes = fields.claim(name + "Bytes")
			fallthrough
		case f.Optional || !f.Type.IsScalar():
			derived.has = fields.claim("Has" + name)
		}
		if f.Type.Vector && keyOf(f.Type) != nil {
			derived.byKey = fields.claim(camel(f.Name) + "ByKey")
		}
		if f.Nested != nil {
			derived.nested = fields.claim(camel(f.Name) + "NestedRoot")
		}
		n.fields[f] = derived
	}
	derived.unpackKnown = fields.claim("UnpackKnown")
	n.tables[t] = derived
}

// looksLikeError reports whether t's view has a method Error() string.
func looksLikeError(t *schema.Table) bool {
	return slices.ContainsFunc(liveFields(t), func(f *schema.Field) bool {
		return camel(f.Name) == "Error" && f.Type == schema.Type{Base: schema.BaseString}
	})
}

func (n *names) nameEnum(e *schema.Enum) {
	name := n.name(&e.Decl)
	if e.Union {
		n.unions[e] = unionNames{tag: n.pkg.claim(name + "Type"), view: n.pkg.claim(name + "View")}
	}
	for _, v := range e.Values {
		n.decls[&v.Decl] = n.pkg.claim(name + v.Name)
	}
	if !e.Union {
		return
	}
	accessors := newScope(append([]string{"Type", "Unpack"}, vetMethods...)...)
	seen := map[schema.Type]bool{}
	for _, v := range members(e) {
		variant := variantNames{accessor: accessors.claim(camel(v.Name))}
		if seen[v.Type] || v.Type.Base == schema.BaseString {
			variant.holder = n.pkg.claim(name + "As" + camel(v.Name))
		}
		seen[v.Type] = true
		n.variants[v] = variant
	}
	for _, v := range members(e) {
		if variant := n.variants[v]; v.Type.Base == schema.BaseString {
			variant.bytes = accessors.claim(camel(v.Name) + "Bytes")
			n.variants[v] = variant
		}
	}
}

// camel converts a name as flatc does: chunk_id becomes ChunkId.
func camel(name string) string {
	var out strings.Builder
	for i := 0; i < len(name); i++ {
		if name[i] == '_' && i > 0 && i+1 < len(name) {
			i++
			out.WriteString(strings.ToUpper(name[i : i+1]))
		} else {
			out.WriteByte(name[i])
		}
	}
	return exported(out.String())
}

// exported returns name in a form that other Go packages can see.
func exported(name string) string {
	if name[0] == '_' {
		return "X" + name
	}
	return strings.ToUpper(name[:1]) + name[1:]
}

func lastPart(namespace string) string { return namespace[strings.LastIndexByte(namespace, '.')+1:] }

// fileStem reduces a file's name to lower-case letters, digits and inner
// underscores.
func fileStem(path string) string {
	base := filepath.Base(path)
	words := strings.FieldsFunc(strings.ToLower(strings.TrimSuffix(base, filepath.Ext(base))), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	if len(words) == 0 {
		return "schema"
	}
	return strings.Join(words, "_")
}

// IsPackageName reports whether Go builds a package of that name. It ignores every
// file of one named documentation.
func IsPackageName(name string) bool {
	return token.IsIdentifier(name) && name != "_" && name != "documentation"
}

// PackageName returns the name that f suggests for its Go package: the last part
// of its namespace, or else the name of the file.
func PackageName(f *schema.File) string {
	name := strings.ReplaceAll(fileStem(f.Path), "_", "")
	if f.Namespace != "" {
		name = strings.ToLower(lastPart(f.Namespace))
	}
	// A package named main or init could not be imported.
	if !IsPackageName(name) || name == "main" || name == "init" {
		name = "fb" + name
	}
	return name
}
