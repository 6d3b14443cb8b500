package schema_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

// enter makes the files in a new current folder. A content of "-> x" is a link to x.
func (f files) enter(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, content := range f {
		err := os.MkdirAll(filepath.Dir(path), 0o777)
		if target, link := strings.CutPrefix(content, "-> "); err == nil && link {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o666)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// In each tree, the type that flatc chooses for T is the one that takes {t: {right: 1}}.
func TestIncludesAgreeWithFlatc(t *testing.T) {
	const right, wrong, top = "table T { right: int; }", "table T { wrong: int; }", "table Top { t: T; } root_type Top;"
	for name, tree := range map[string]files{
		"identical copies": {"app/top.fbs": `include "a/t.fbs"; include "b/t.fbs";` + top, "app/a/t.fbs": right, "app/b/t.fbs": right},
		"a copy's own includes are not read": {
			"app/top.fbs": `include "a/x.fbs"; include "b/x.fbs";` + top,
			"app/a/x.fbs": `include "t.fbs";`, "app/a/t.fbs": right, "app/b/x.fbs": `include "t.fbs";`, "app/b/t.fbs": wrong,
		},
		"a copy of the schema itself": {"app/top.fbs": `include "lib/top.fbs";` + right + top, "app/lib/top.fbs": `include "lib/top.fbs";` + right + top},
		"namesakes that differ":       {"app/top.fbs": `include "a/t.fbs"; include "b/t.fbs";` + top, "app/a/t.fbs": "table U {}", "app/b/t.fbs": right},
		"own folder before -I":        {"app/top.fbs": `include "t.fbs";` + top, "app/t.fbs": right, "lib/t.fbs": wrong},
		"-I before the schema's":      {"app/top.fbs": `include "a/x.fbs";` + top, "app/a/x.fbs": `include "t.fbs";`, "lib/t.fbs": right, "app/t.fbs": wrong},
		"backslashes":                 {"app/top.fbs": `include "a\\t.fbs";` + top, "app/a/t.fbs": right},
		"a leading slash":             {"app/top.fbs": `include "/a/t.fbs";` + top, "app/a/t.fbs": right},
		"a file in a folder's place":  {"app/top.fbs": `include "a/t.fbs";` + top, "app/a": "", "lib/a/t.fbs": right},
		"up from a link": {
			"app/top.fbs": `include "link/x.fbs";` + top, "app/link": "-> ../far/sub",
			"far/sub/x.fbs": `include "../t.fbs";`, "far/t.fbs": right, "app/t.fbs": wrong,
		},
		"a file that relies on an earlier one": {
			"app/top.fbs": `include "a.fbs"; include "b.fbs"; namespace n.m; ` + wrong + " root_type Top;",
			"app/a.fbs":   "namespace n; " + right, "app/b.fbs": "namespace n.m; table Top { t: T; }",
		},
		"a file that relies on a later one": {
			"app/top.fbs": `include "a.fbs"; include "b.fbs"; namespace n; ` + wrong + " root_type Top;",
			"app/a.fbs":   "namespace n; table Top { t: T; }", "app/b.fbs": "namespace m; " + right,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree.enter(t)
			binary := flatctest.NewFolder(t, "app/top.fbs", "-I", "lib").Encode([]byte("{t: {right: 1}}"))[0]
			s, err := schema.Loader{IncludeDirs: []string{"lib"}}.Load("app/top.fbs")
			if err != nil {
				t.Fatal(err)
			}
			typ := new(dynamic.Types).Table(s.Files[len(s.Files)-1].Root)
			table, err := typ.Verify(binary)
			if got := typ.AppendJSON(nil, table); err != nil || string(got) != `{"t":{"right":1}}` {
				t.Errorf("got %s, %v", got, err)
			}
		})
	}
}

func TestVerdictsAgreeWithFlatc(t *testing.T) {
	for _, tree := range []files{
		{"a.fbs": "table T { v: [ubyte] (force_align: 64); w: [double] (force_align: 4096); }"},
		{"a.fbs": "struct S (force_align: 64) { a: int; }"},
		{"a.fbs": "enum E : byte { A, B, Default = 1 }"},
		{"a.fbs": "enum E : byte { A, B, Default = 0 }"},
		{"a.fbs": `include "b.fbs"; include "c.fbs";`, "b.fbs": "table T {}", "c.fbs": "table T {}"},
		{"a.fbs": `include "x/b.fbs"; include "y/b.fbs";`, "x/b.fbs": "table T {}", "y/b.fbs": "table T { a: int; }"},
	} {
		t.Run(tree["a.fbs"], func(t *testing.T) {
			tree.enter(t)
			want := flatctest.Accepts(t, "--cpp", "a.fbs")
			if _, err := (schema.Loader{}).Load("a.fbs"); (err == nil) != want {
				t.Errorf("flatc accepts it: %v; we give %v", want, err)
			}
		})
	}
}

func TestIncludeByAbsolutePath(t *testing.T) {
	other := filepath.Join(t.TempDir(), "t.fbs")
	files{other: "table T {}", "app/top.fbs": `include "` + other + `";`}.enter(t)
	s, err := schema.Loader{}.Load("app/top.fbs")
	if err != nil || !slices.ContainsFunc(s.Files, func(f *schema.File) bool { return f.Path == other }) {
		t.Errorf("the file was not read: %v", err)
	}
}
