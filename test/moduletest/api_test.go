package moduletest

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

const apiFile = "testdata/api.txt"

var update = flag.Bool("update", false, "rewrite "+apiFile)

// Each line of apiFile is a promise. A line that goes breaks somebody's program, and
// one that comes cannot be taken back.
func TestPublicNamesStay(t *testing.T) {
	var s surface
	for _, p := range publicPackages(t) {
		s.addPackage(p)
	}
	for _, line := range s.lines {
		if strings.Contains(line, "internal/") {
			t.Errorf("users cannot name a type in: %s", line)
		}
	}
	if *update {
		if err := os.WriteFile(apiFile, []byte(strings.Join(s.lines, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.Split(strings.TrimSpace(string(recorded)), "\n")
	if gone := without(promised, s.lines); gone != "" {
		t.Errorf("these have gone or changed; bring them back, and add a new name beside them:\n%s", gone)
	}
	if added := without(s.lines, promised); added != "" {
		t.Errorf("these are new; if users need them, run \"go test ./test/moduletest -run PublicNames -update\":\n%s", added)
	}
}

// without returns the lines that others lacks, as text.
func without(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n")
}

// publicPackages reads the compiler's account of each package that is for users to import.
func publicPackages(t *testing.T) (packages []*types.Package) {
	var paths []string
	for path := range strings.FieldsSeq(goCommand(t, root, "list", "./...")) {
		if !within(path, "./cmd", "./examples") && !strings.Contains(path+"/", "/internal/") {
			paths = append(paths, path)
		}
	}
	compiled := make(map[string]string)
	for line := range strings.Lines(goCommand(t, root, append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range paths {
		p, err := reader.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// A surface has one line for each thing that a program may rely on.
type surface struct {
	lines   []string
	current *types.Package
}

func (s *surface) addf(format string, args ...any) {
	s.lines = append(s.lines, strings.TrimPrefix(s.current.Path(), module+"/")+": "+fmt.Sprintf(format, args...))
}

func (s *surface) addPackage(p *types.Package) {
	s.current = p
	for _, name := range p.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := p.Scope().Lookup(name).(type) {
		case *types.Const:
			s.addf("const %s %s = %s", name, s.format(o.Type()), o.Val().ExactString())
		case *types.Var:
			s.addf("var %s %s", name, s.format(o.Type()))
		case *types.Func:
			s.addf("func %s%s%s", name, s.typeParams(o.Signature().TypeParams()), s.signature(o.Signature()))
		case *types.TypeName:
			if named, ok := o.Type().(*types.Named); ok {
				s.addType(name, named)
			} else {
				s.addf("type %s = %s", name, s.format(types.Unalias(o.Type())))
			}
		}
	}
}

func (s *surface) addType(name string, t *types.Named) {
	declared := name + s.typeParams(t.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Struct:
		s.addf("type %s struct", declared)
		for f := range under.Fields() {
			if f.Exported() && f.Embedded() {
				s.addf("field %s embeds %s", name, s.format(f.Type()))
			} else if f.Exported() {
				s.addf("field %s.%s %s", name, f.Name(), s.format(f.Type()))
			}
		}
	case *types.Interface:
		s.addf("type %s %s", declared, s.describe(under))
	default:
		s.addf("type %s %s", declared, s.format(under))
	}
	onValue := types.NewMethodSet(t)
	for _, receiver := range []types.Type{t, types.NewPointer(t)} {
		for m := range types.NewMethodSet(receiver).Methods() {
			f := m.Obj().(*types.Func)
			switch {
			case !f.Exported():
			case receiver == t:
				s.addf("method %s.%s%s", name, f.Name(), s.signature(f.Signature()))
			case onValue.Lookup(f.Pkg(), f.Name()) == nil:
				s.addf("method (*%s).%s%s", name, f.Name(), s.signature(f.Signature()))
			}
		}
	}
}

// describe names all the methods of an interface that users can implement, since one
// more would break them.
func (s *surface) describe(i *types.Interface) string {
	if !i.IsMethodSet() {
		if terms := s.format(i); !strings.Contains(terms, "struct") {
			return terms
		}
		return "constraint" // for generated types, whose fields are private
	}
	var names []string
	for m := range i.Methods() {
		if !m.Exported() {
			return "sealed interface"
		}
		names = append(names, m.Name())
	}
	return "interface{" + strings.Join(names, ", ") + "}"
}

func (s *surface) typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var params []string
	for p := range list.TypeParams() {
		params = append(params, p.Obj().Name()+" "+s.format(p.Constraint()))
	}
	return "[" + strings.Join(params, ", ") + "]"
}

func (s *surface) signature(f *types.Signature) string {
	return strings.TrimPrefix(s.format(f), "func")
}

func (s *surface) format(t types.Type) string {
	return types.TypeString(unnamed(t), func(p *types.Package) string {
		if p == s.current {
			return ""
		}
		return strings.TrimPrefix(p.Path(), module+"/")
	})
}

// unnamed leaves out the names of a function's parameters and results, which may change.
func unnamed(t types.Type) types.Type {
	f, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(f.Params()), strip(f.Results()), f.Variadic())
}
