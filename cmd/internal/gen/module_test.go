package gen_test

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/gen"
)

// A module is a Go module outside this one that can import it. Subtests share it,
// so that all of their code is vetted, compiled and linked once.
type module struct {
	dir      string
	programs []string

	built sync.Once
	err   error
}

func newModule(t *testing.T) *module {
	root, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	m := &module{dir: t.TempDir()}
	for _, args := range [][]string{{"mod", "init", "user"}, {"work", "init", ".", root}} {
		if _, err := m.command("go", args...); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func (m *module) write(t *testing.T, pkg string, files ...gen.File) {
	t.Helper()
	if err := os.MkdirAll(filepath.Join(m.dir, pkg), 0o777); err != nil {
		t.Fatal(err)
	}
	for _, f := range files {
		if err := os.WriteFile(filepath.Join(m.dir, pkg, f.Name), f.Content, 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func (m *module) command(name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Dir = m.dir
	cmd.Env = append(cmd.Environ(), "GOWORK=", "GOFLAGS=", "GOGC=400")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// compile waits until every subtest has written its packages, and then vets and
// builds them all.
func (m *module) compile(t *testing.T) {
	t.Helper()
	t.Parallel()
	m.built.Do(func() {
		var imports, cases string
		for _, name := range m.programs {
			imports += fmt.Sprintf("import %s %q\n", name, "user/programs/"+name)
			cases += fmt.Sprintf("case %q: %[1]s.Main()\n", name)
		}
		src := "package main\nimport \"os\"\n" + imports + "func main() { switch os.Args[1] {\n" + cases + "} }"
		m.write(t, ".", gen.File{Name: "main.go", Content: []byte(src)})
		const quick = "-gcflags=user/...=-N -l -dwarf=false" // the code runs once
		_, m.err = m.command("go", "build", quick, "-buildvcs=false", "-ldflags=-s", "-o", "program", ".")
		if m.err == nil {
			_, m.err = m.command("go", "vet", quick, "./...")
		}
	})
	if m.err != nil {
		t.Fatal(m.err)
	}
}

// run returns what the function Main of src prints. Its arguments start at
// os.Args[2], and it can use must.
func (m *module) run(t *testing.T, src string, args ...string) string {
	t.Helper()
	const must = "\nfunc must[T any](v T, err error) T { if err != nil { panic(err) }; return v }"
	name := path.Base(t.Name())
	m.write(t, "programs/"+name, gen.File{Name: "program.go", Content: []byte(src + must)})
	m.programs = append(m.programs, name)
	m.compile(t)
	out, err := m.command(filepath.Join(m.dir, "program"), append([]string{name}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}
