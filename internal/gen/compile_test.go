package gen_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/gen"
)

// upstreamDir holds the test files of the FlatBuffers project, if it exists.
const upstreamDir = "../../../shared/flatbuffers"

// A module is a Go module outside this one that can import it.
type module struct {
	t   *testing.T
	dir string
}

func newModule(t *testing.T) module {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	m := module{t, t.TempDir()}
	m.run("mod", "init", "user")
	m.run("work", "init", ".", root)
	return m
}

func (m module) write(pkg string, files ...gen.File) {
	m.t.Helper()
	if err := os.MkdirAll(filepath.Join(m.dir, pkg), 0o777); err != nil {
		m.t.Fatal(err)
	}
	for _, f := range files {
		if err := os.WriteFile(filepath.Join(m.dir, pkg, f.Name), f.Content, 0o666); err != nil {
			m.t.Fatal(err)
		}
	}
}

// run runs the go command in the module.
func (m module) run(args ...string) string {
	m.t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir = m.dir
	cmd.Env = append(cmd.Environ(), "GOWORK=", "GOFLAGS=")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		m.t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}

func (m module) runMain(src string, args ...string) string {
	m.t.Helper()
	m.write(".", gen.File{Name: "main.go", Content: []byte(src)})
	return m.run(append([]string{"run", "."}, args...)...)
}

func TestAwkwardSchemaWorks(t *testing.T) {
	m := newModule(t)
	m.write("awkward", mustGenerate(t, "testdata/awkward.fbs", "awkward")...)
	m.run("vet", "./...")
	got := m.runMain(`package main

		import (
			"fmt"

			"github.com/verbatim-rpc/verbatim/serde"
			"user/awkward"
		)

		func must[T any](v T, err error) T {
			if err != nil {
				panic(err)
			}
			return v
		}

		func main() {
			d := awkward.NewDefaults()
			d.Choice, d.Outer, d.Perhaps = &awkward.ChoiceAsType{}, &awkward.Outer{}, new(false)
			v := must(awkward.VerifyDefaults(must(serde.Marshal(d))))
			fmt.Println(v)
			fmt.Println(v.Nan(), v.Inf(), v.MinusZero(), v.Largest(), v.Tiny(), v.Big(), v.Small(), v.Flags(), v.HasMaybe())
			fmt.Println(must(awkward.VerifyFailure(must(serde.Marshal(&awkward.Failure{Error: "e"})))))
		}`)
	const want = `{"perhaps":false,"choice_type":"type","choice":{},"outer":{"one":[{"map":false,"big":"Zero"}],"bits":[false,false],"s":"Zero"}}
NaN -Inf -0 3.4028235e+38 5e-324 Max Min Low High false
{"error":"e"}
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestServiceCompiles(t *testing.T) {
	m := newModule(t)
	m.write("kv", mustGenerate(t, "testdata/service.fbs", "kv")...)
	m.write("kv", gen.File{Name: "check.go", Content: []byte(`package kv
		var _ StoreServer = UnimplementedStoreServer{}
		var _ = []KeyOrView{&Key{}, KeyView{}}`)})
	m.run("vet", "./...")
}

func TestUpstreamSchemas(t *testing.T) {
	dir, _ := filepath.Abs(upstreamDir)
	if _, err := os.Stat(dir); err != nil {
		t.Skip("upstream's test files are not in", upstreamDir)
	}
	m := newModule(t)
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		name, ok := strings.CutSuffix(filepath.Base(path), ".fbs")
		if !ok || err != nil {
			return err
		}
		files, err := generateFile(path, "p", filepath.Join(dir, "include_test"))
		m.write(name, files...)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	m.run("vet", "./...")

	// Each binary must survive being unpacked and built again.
	got := m.runMain(`package main

		import (
			"fmt"
			"os"

			"github.com/verbatim-rpc/verbatim/serde"
			p "user/monster_test"
		)

		func must[T any](v T, err error) T {
			if err != nil {
				panic(err)
			}
			return v
		}

		func main() {
			for _, name := range []string{"monsterdata_test", "monsterdata_python_wire", "unicode_test"} {
				v := must(p.VerifyMonster(must(os.ReadFile(os.Args[1] + "/" + name + ".mon"))))
				v = must(p.VerifyMonster(must(serde.Marshal(v.Unpack()))))
				friend, _ := v.Test().Monster()
				fmt.Println(v.Name(), v.Hp(), v.Mana(), v.Pos().Test3, v.Inventory(), friend.Name(), v.Testarrayofstring().Len())
			}
		}`, dir)
	const want = `MyMonster 80 150 {5 6} [0 1 2 3 4] Fred 2
MyMonster 80 150 {5 6} [0 1 2 3 4] Fred 2
unicode_test 100 150 {0 0} []  6
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
