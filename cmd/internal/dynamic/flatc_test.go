package dynamic_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first random schema to compare with flatc")
	schemas   = flag.Uint64("schemas", 40, "how many random schemas to compare with flatc")
)

func rootType(t *testing.T, path string, includeDirs ...string) root {
	t.Helper()
	s, err := schema.Loader{IncludeDirs: includeDirs}.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return rootOf(s)
}

// agreeOnBinaries checks that we print each binary as flatc does, to the byte.
func agreeOnBinaries(t *testing.T, flatc flatctest.Folder, typ root, binaries ...[]byte) (printed [][]byte) {
	t.Helper()
	printed = flatc.Decode(binaries...)
	for i, buf := range binaries {
		table, err := typ.Verify(buf)
		if err != nil {
			t.Fatalf("message %d: %v", i, err)
		}
		if d := flatctest.Difference(flatctest.Print(t, typ.Type, table), printed[i]); d != "" {
			t.Fatalf("message %d prints differently %s", i, d)
		}
	}
	return printed
}

// agreeOnJSON checks that flatc and we encode each text to the same message, as
// either prints it.
func agreeOnJSON(t *testing.T, flatc flatctest.Folder, typ root, texts ...[]byte) {
	t.Helper()
	binaries := flatc.Encode(texts...)
	for _, text := range texts {
		_, buf, err := encode(t, typ, text)
		if err != nil {
			t.Fatal(err)
		}
		binaries = append(binaries, buf)
	}
	printed := agreeOnBinaries(t, flatc, typ, binaries...)
	for i := range texts {
		if d := flatctest.Difference(printed[len(texts)+i], printed[i]); d != "" {
			t.Fatalf("message %d is encoded differently %s", i, d)
		}
	}
}

func TestRandomSchemasAgreeWithFlatc(t *testing.T) {
	flatctest.Require(t)
	for seed := *firstSeed; seed < *firstSeed+*schemas; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			sample := flatctest.NewSample(seed)
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -seed %d -schemas 1; the schema is\n%s", seed, sample.Schema)
				}
			}()
			var texts [][]byte
			for range 5 {
				texts = append(texts, []byte(sample.Message()))
			}
			flatc := sample.Folder(t)
			agreeOnJSON(t, flatc, rootType(t, flatc.Schema), texts...)
		})
	}
}

func TestCornersAgreeWithFlatc(t *testing.T) {
	for src, json := range map[string]string{
		// Which of several namesakes is meant.
		"namespace a; table T {x:int;} namespace a.b; table U {t:T;} table T {y:string;} root_type U;":             "{t: {x: 1}}",
		"namespace a; enum T:int {A,B} namespace a.b; table T {y:string;} table U {t:T;} root_type U;":             "{t: B}",
		"namespace a; enum T:int {A} namespace a.b; table T {y:int;} union V {T} table U {v:V;} root_type U;":      "{v_type: T, v: {y: 1}}",
		"namespace a; table U {t:T;} root_type U; namespace b; table T {x:int;}":                                   "{t: {x: 1}}",
		"namespace a.b; table U {t:T;} root_type U; namespace a; table T {x:int;} namespace a.b; table T {y:int;}": "{t: {x: 1}}",
		"namespace a; table T {x:int;} namespace a.b; table T {y:int; t:T;} root_type T;":                          "{t: {y: 1}}",
		"table T {x:int;} namespace a; table T {y:int;} root_type T;":                                              "{x: 1}",

		`struct S {h:uint (hash:"fnv1_32"); l:long (hash:"fnv1a_64");} table U {s:S;} root_type U;`: `{s: {h: "a", l: "b"}}`,
		"enum E:byte {A, Old, New=1, Z=1} table U {e:[E];} root_type U;":                            "{e: [Old, New, Z, A]}",
		"enum C:int {M=-2, G=1, B=4} table U {i:int; v:[ubyte];} root_type U;":                      `{i: "C.M", v: ["C.G C.B"]}`,
	} {
		t.Run(json, func(t *testing.T) {
			flatc := (&flatctest.Sample{Schema: src}).Folder(t)
			agreeOnJSON(t, flatc, rootType(t, flatc.Schema), []byte(json))
		})
	}
}

func TestUpstreamFilesAgreeWithFlatc(t *testing.T) {
	upstreamDir := flatctest.Upstream(t)
	for name, files := range map[string][]string{
		"monster_test.fbs": {
			"monsterdata_test.mon", "monsterdata_python_wire.mon", "unicode_test.mon",
			"monsterdata_test.json", "monsterdata_test.golden", "unicode_test.json",
		},
		"alignment_test.fbs":              {"alignment_test_after_fix.bin"},
		"arrays_test.fbs":                 {"arrays_test.golden"},
		"optional_scalars.fbs":            {"optional_scalars.json"},
		"evolution_test/evolution_v2.fbs": {"evolution_test/evolution_v2.json"},
	} {
		path, include := filepath.Join(upstreamDir, name), filepath.Join(upstreamDir, "include_test")
		for _, file := range files {
			t.Run(file, func(t *testing.T) {
				flatc, typ := flatctest.NewFolder(t, path, "-I", include), rootType(t, path, include)
				content, err := os.ReadFile(filepath.Join(upstreamDir, file))
				if err != nil {
					t.Fatal(err)
				}
				if ext := filepath.Ext(file); ext == ".mon" || ext == ".bin" {
					content = agreeOnBinaries(t, flatc, typ, content)[0]
				}
				agreeOnJSON(t, flatc, typ, content)
			})
		}
	}
}
