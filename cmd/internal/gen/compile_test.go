package gen_test

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/gen"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

func TestGeneratedCode(t *testing.T) {
	m := newModule(t)
	for name, test := range map[string]func(*testing.T, *module){
		"Awkward": testAwkwardSchema, "Service": testService, "Upstream": testUpstreamSchemas,
		"Random": testRandomSchemas, "FlatcTypes": testTypesThatFlatcGenerates,
	} {
		t.Run(name, func(t *testing.T) { test(t, m) })
	}
}

func testAwkwardSchema(t *testing.T, m *module) {
	m.write(t, "awkward", mustGenerate(t, "testdata/awkward.fbs", "awkward")...)
	got := m.run(t, `package program

		import (
			"fmt"

			"github.com/verbatim-rpc/verbatim/serde"
			"user/awkward"
		)

		func Main() {
			d := awkward.NewDefaults()
			d.Choice, d.Outer, d.Perhaps = &awkward.ChoiceAsType{}, &awkward.Outer{}, new(false)
			v := must(awkward.VerifyDefaults(must(serde.Marshal(d))))
			fmt.Println(v)
			fmt.Println(v.Nan(), v.Inf(), v.MinusZero(), v.Largest(), v.Tiny(), v.Big(), v.Small(), v.Flags(), v.HasMaybe())
			fmt.Println(must(awkward.VerifyFailure(must(serde.Marshal(&awkward.Failure{Error: "e"})))))
			fmt.Println(v.Choice(), awkward.PrintedView{})
		}`)
	const want = `{"perhaps":false,"choice_type":"type","choice":{},"outer":{"one":[{"map":false,"big":"Zero"}],"bits":[false,false],"s":"Zero"}}
NaN -Inf -0 3.4028235e+38 5e-324 Max Min Low High false
{"error":"e"}
type {} NONE
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func testService(t *testing.T, m *module) {
	m.write(t, "kv", mustGenerate(t, "testdata/service.fbs", "kv")...)
	m.write(t, "kv", gen.File{Name: "check.go", Content: []byte(`package kv
		var _ StoreServer = UnimplementedStoreServer{}
		var _ = []KeyOrView{&Key{}, KeyView{}}`)})
	m.compile(t)
}

func testUpstreamSchemas(t *testing.T, m *module) {
	dir := flatctest.Upstream(t)
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		name, ok := strings.CutSuffix(filepath.Base(path), ".fbs")
		if !ok || err != nil {
			return err
		}
		files, err := generateFile(path, "p", filepath.Join(dir, "include_test"))
		m.write(t, name, files...)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	// Each binary must survive being unpacked and built again.
	got := m.run(t, `package program

		import (
			"fmt"
			"os"

			"github.com/verbatim-rpc/verbatim/serde"
			p "user/monster_test"
		)

		func Main() {
			for _, name := range []string{"monsterdata_test", "monsterdata_python_wire", "unicode_test"} {
				v := must(p.VerifyMonster(must(os.ReadFile(os.Args[2] + "/" + name + ".mon"))))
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
