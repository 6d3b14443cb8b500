package schema_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

type files map[string]string

func (f files) read(path string) ([]byte, error) {
	src, ok := f[filepath.ToSlash(path)]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return []byte(src), nil
}

func load(src string) (*schema.Schema, error) {
	return schema.Loader{ReadFile: files{"a.fbs": src}.read}.Load("a.fbs")
}

func mustLoad(t *testing.T, src string) *schema.File {
	t.Helper()
	s, err := load(src)
	if err != nil {
		t.Fatal(err)
	}
	return s.Files[0]
}

const store = `// Überblick.
namespace a.b;
attribute "payload";

/// A request.
/// Two lines.
table Put {
  /// The key.
  key: string (key); /// not about the value
  value: [ubyte] (payload, force_align: 8);
  what: What;
  /* gone */ old: int (deprecated);
}

union What { Put, Other: a.b.Put = 7, }

rpc_service Store {
  Get(Put): Put;
  Talk(Put): Put (streaming: "bidi");
}

root_type Put;
file_identifier "\x41BCD";
`

func TestLoad(t *testing.T) {
	f := mustLoad(t, store)
	put := f.Tables[0]
	key, value, what, old := put.Fields[0], put.Fields[1], put.Fields[2], put.Fields[3]
	other, methods := f.Enums[0].Values[2], f.Services[0].Methods
	for _, test := range []struct {
		name      string
		got, want any
	}{
		{"name", put.FullName(), "a.b.Put"},
		{"position", key.Pos.String(), "a.fbs:9:3"},
		{"docs", [][]string{put.Doc, key.Doc, value.Doc}, [][]string{{"A request.", "Two lines."}, {"The key."}, nil}},
		{"ids", []int{key.ID, value.ID, what.ID, old.ID}, []int{0, 1, 3, 4}},
		{"attributes", []any{key.Required, value.Align, value.Attribute("payload") != nil, old.Deprecated}, []any{true, 8, true, true}},
		{"vector", value.Type, schema.Type{Base: schema.BaseUint8, Vector: true}},
		{"alias", []any{other.Name, other.Value, other.Type.Table == put}, []any{"Other", int64(7), true}},
		{"streams", []bool{methods[0].ClientStreams, methods[0].ServerStreams, methods[1].ClientStreams, methods[1].ServerStreams}, []bool{false, false, true, true}},
		{"root", []any{f.Root == put, f.Identifier}, []any{true, "ABCD"}},
	} {
		if !reflect.DeepEqual(test.got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, test.got, test.want)
		}
	}
}

// utf16Of returns text as Windows PowerShell writes it to a file.
func utf16Of(t *testing.T, text string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestCopiesOfAFileMayComeFromDifferentEditors(t *testing.T) {
	s, err := schema.Loader{ReadFile: files{
		"a.fbs": `include "x/t.fbs"; include "y/t.fbs";`, "x/t.fbs": "table T {}\n", "y/t.fbs": "\ufefftable T {}\r\n",
	}.read}.Load("a.fbs")
	if err != nil || len(s.Files) != 2 {
		t.Errorf("got %v, %v", s, err)
	}
}

// The shell's <(git show main:kv.fbs) is a pipe.
func TestASchemaMayBeAPipeThatEnds(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if _, err := w.WriteString("table T {}"); errors.Join(err, w.Close()) != nil {
		t.Fatal("cannot fill the pipe:", err)
	}
	if s, err := (schema.Loader{}).Load(fmt.Sprint("/dev/fd/", r.Fd())); err != nil || len(s.Files[0].Tables) != 1 {
		t.Errorf("a pipe gave %v, %v", s, err)
	}
	if _, err := (schema.Loader{}).Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "exceeds 64 MiB") {
		t.Errorf("a file without end gave %v", err)
	}
}

func TestEditorsDoNotMatter(t *testing.T) {
	for name, src := range map[string]string{
		"BOM":              "\ufeff" + store,
		"UTF-16":           utf16Of(t, store),
		"CRLF":             strings.ReplaceAll(store, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(store, "\n", "\r"),
		"tabs":             strings.ReplaceAll(store, "\n  ", "\n\t\t"),
		"trailing blanks":  strings.ReplaceAll(store, "\n", " \t\n"),
		"no final newline": strings.TrimSpace(store),
		"Latin-1 comment":  strings.Replace(store, "Ü", "\xdc", 1),
	} {
		if !reflect.DeepEqual(mustLoad(t, src), mustLoad(t, store)) {
			t.Errorf("%s changes the schema", name)
		}
	}
}

func TestDefaults(t *testing.T) {
	const enums = "enum E : byte { A = -1, B, C } enum F : ulong (bit_flags) { X, Y = 63 } "
	for field, want := range map[string]schema.Constant{
		"bool = true":                          {Int: 1},
		"int = 010":                            {Int: 10},
		"int = -0x10":                          {Int: -16},
		`int = "+5"`:                           {Int: 5},
		"long = -9223372036854775808":          {Int: math.MinInt64},
		"ulong = 18446744073709551615":         {Int: -1},
		"float = 0.1":                          {Float: float64(float32(0.1))},
		"double = -.5e+1":                      {Float: -5},
		"double = 0x1.8p1":                     {Float: 3},
		"double = 0x10":                        {Float: 16},
		"double = -infinity":                   {Float: math.Inf(-1)},
		"E = A":                                {Int: -1},
		"E = 1":                                {Int: 1},
		`E = "E.C"`:                            {Int: 1},
		`short = "E.A"`:                        {Int: -1},
		"bool = 2":                             {Int: 1},
		"double = rad(180)":                    {Float: 3.14159265359},
		"double = sin(rad(30)) (id: 0, id: 0)": {Float: 0.5},
		`string = "\ud83d\ude00"`:              {String: "😀"},
		`F = "X Y"`:                            {Int: math.MinInt64 + 1},
		`string = "a\"\u00e9"`:                 {String: `a"é`},
	} {
		if got := mustLoad(t, enums+"table T { f: "+field+"; }").Tables[0].Fields[0].Default; got != want {
			t.Errorf("%s: got %+v, want %+v", field, got, want)
		}
	}
}

func TestStructLayout(t *testing.T) {
	outer := mustLoad(t, `
		struct Outer (force_align: 16) { a: byte; b: [Inner:2]; c: double; d: bool; }
		struct Inner { a: short; b: byte; }`).Structs[0]
	got := []int{outer.Size, outer.Align}
	for _, f := range outer.Fields {
		got = append(got, f.Offset)
	}
	if want := []int{32, 16, 0, 2, 16, 24}; !slices.Equal(got, want) {
		t.Errorf("size, alignment and offsets are %v, want %v", got, want)
	}
}

func TestInnermostNamespaceWins(t *testing.T) {
	f := mustLoad(t, "table T {} namespace a; table T {} namespace a.c; table T {} namespace a.b; table U { x: T; y: c.T; }")
	fields := f.Tables[3].Fields
	if x, y := fields[0].Type.Table.FullName(), fields[1].Type.Table.FullName(); x != "a.T" || y != "a.c.T" {
		t.Errorf("got %s and %s, want a.T and a.c.T", x, y)
	}
}

func TestNamesakesInOtherFiles(t *testing.T) {
	loader := schema.Loader{ReadFile: files{
		"outer.fbs":    "namespace a; table T {}",
		"user.fbs":     `include "outer.fbs"; namespace a.b; table U { t: T; }`,
		"top.fbs":      `include "user.fbs"; namespace a.b; table T {}`,
		"partial.fbs":  "namespace p; table U { t: Late; }",
		"whole.fbs":    `include "partial.fbs"; namespace q; table Late {}`,
		"stranger.fbs": "namespace a.c; table U { t: T; } table T {}",
	}.read}
	s, err := loader.Load("top.fbs", "stranger.fbs", "whole.fbs")
	if err != nil {
		t.Fatal(err)
	}
	// Other files change the meaning only of one that does not stand alone.
	for i, want := range map[int]string{1: "a.T", 3: "a.c.T", 4: "q.Late"} {
		if got := s.Files[i].Tables[0].Fields[0].Type.Table.FullName(); got != want {
			t.Errorf("in %s, the type is %s, want %s", s.Files[i].Path, got, want)
		}
	}
}

func TestIncludes(t *testing.T) {
	s, err := schema.Loader{IncludeDirs: []string{"lib"}, ReadFile: files{
		"app/a.fbs":     `include "sub/b.fbs"; include "c.fbs"; include "a.fbs"; table A { b: B; }`,
		"app/sub/b.fbs": `include "a.fbs"; include "../../lib/c.fbs"; table B { a: A; c: C; }`,
		"lib/c.fbs":     `table C {}`,
	}.read}.Load("app/a.fbs")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range s.Files {
		got = append(got, fmt.Sprint(filepath.ToSlash(f.Path), " ", f.Included))
	}
	if want := []string{"lib/c.fbs true", "app/sub/b.fbs true", "app/a.fbs false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// In each schema, ‸ marks where the error must point.
var defects = []struct{ src, want string }{
	{"‸\x1c\x00\x00\x00BFBS\x14\x00", "binary schema"},
	{"// Greets.\n‸syntax = \"proto3\";", "protobuf schema"},
	{"‸package kv;", "did you mean namespace?"},
	{"‸service S {}", "did you mean rpc_service?"},
	{"table T { string ‸a; }", "name: type;"},
	{"table T { a: [‸]byte; }", "as in [ubyte]"},
	{"table T {} rpc_service S { M(‸): T; }", "takes one table"},
	{"table T {} rpc_service S { M(T): ‸stream T; }", `(streaming: "server")`},
	{"table T { s: string = \"caf‸\xe9\"; }", "save the file as UTF-8"},
	{"/* é */ ‸\u00a0", "unexpected character U+00A0"},
	{"‸/* table", "comment is not closed"},
	{"include ‸\"b.fbs;\n", "string is not closed"},
	{`include "a‸\q";`, "invalid escape"},
	{`include ‸"b.fbs";`, `cannot find the included file "b.fbs" (tried b.fbs); name its folder with -I`},
	{"‸tabel T {}", "did you mean table?"},
	{"table T {\n\ta: int\n‸}", `expected ";", found "}"`},
	{"table T { a: int;‸", "found the end of the file"},
	{"table T {} ‸{ a: 1 }", "JSON data"},
	{"table T { a: ‸strng; }", "did you mean string?"},
	{"table T { a: ‸bytes; }", "did you mean [ubyte]?"},
	{"namespace n; table Chunk { a: ‸Chnuk; }", "did you mean Chunk?"},
	{"namespace a; table U {} namespace b; table T { u: ‸U; }", "did you mean a.U?"},
	{"table T { a: ‸Elsewhere; }", "include the file"},
	{"table T {} table ‸T {}", "already defined at a.fbs:1:7"},
	{"table T { a: int; ‸a: int; }", "already defined"},
	{"table T { a: [‸[int]]; }", "vector of vectors"},
	{"table T { a: [‸int:2]; }", "only be in a struct"},
	{"table T { a: int (‸requierd); }", "did you mean required?"},
	{`attribute "payload"; table T { a: [string] (‸payload); }`, "only to a vector of scalars"},
	{`attribute "payload"; table T { a: [ubyte] (flexbuffer, ‸payload); }`, "nor a flexbuffer"},
	{`attribute "payload"; struct S { a: [ubyte:4] (‸payload); }`, "only to a vector of scalars"},
	{`struct S { a: byte (‸hash: "fnv1_32"); }`, "16 bits or more"},
	{"table ‸" + strings.Repeat("n", 256) + " {}", "more than 255 characters"},
	{"namespace ‸" + strings.Repeat("n.", 128) + "n;", "more than 255 characters"},
	{"table T { a: int (‸payload); }", `attribute "payload";`},
	{"table T { a: int (‸required); }", "cannot be required"},
	{"table T { a: [int] (‸vector64); }", "64-bit offsets (vector64) are not supported"},
	{"table T { a: [int] (‸force_align: 12); }", "power of two"},
	{`table T { a: [int] (‸nested_flatbuffer: "T"); }`, "only to [ubyte]"},
	{"table T { a: ubyte = ‸256; }", "holds 0 to 255"},
	{"table T { a: ulong = ‸-1; }", "does not fit"},
	{"table T { a: int = ‸1.5; }", "not a valid int32"},
	{"table T { a: float = ‸1e39; }", "does not fit in float32"},
	{"table T { a: float = rad(180‸; }", `expected ")"`},
	{"table T { a: int = ‸rad(180); }", "not a valid int32"},
	{`enum E : int { A = 300 } table T { a: byte = ‸"E.A"; }`, "does not fit"},
	{"table T { a: int (key); b: int (‸key); }", "a is the key already"},
	{"table T { a: [int] (‸key); }", "a key must be"},
	{"table T { a: int = null (‸key); }", "not optional"},
	{`table T { a: int (‸hash: "fnv1_64"); }`, `"fnv1_32" or "fnv1a_32"`},
	{"table T { a: string (‸flexbuffer); }", "only to a [ubyte]"},
	{"table T { a: T = ‸0; }", "cannot be the default"},
	{"table T { a: int (id: 0); ‸b: int; }", "all fields of T have an id, or none"},
	{"table T { a: int (id: 0); ‸b: int (id: 0); }", "both take id 0"},
	{"table ‸T { a: int (id: 1); }", "no field of T has id 0"},
	{"union U { T } table T { ‸u: U (id: 0); }", "its id cannot be 0"},
	{"union U { T } table T { u: U; ‸u_type: int; }", "already has a tag"},
	{"union U { ‸int }", "cannot hold int"},
	{"enum ‸E { A }", "needs an integer type"},
	{"enum E : ‸float { A }", "must be an integer"},
	{"enum E : byte { A = 127, ‸B }", "holds -128 to 127"},
	{"enum E : byte { A, ‸B = 0 }", "both have the value 0"},
	{"enum E : byte { A ‸B }", `expected "," or "}"`},
	{"enum E : ubyte (bit_flags) { ‸A = 8 }", "from 0 to 7"},
	{"enum E : byte { A = 1 } table T { ‸e: E; }", "not a value of E"},
	{"enum E : byte { Red } table T { e: E = ‸red; }", "did you mean Red?"},
	{"struct ‸S {}", "has no fields"},
	{"struct S { s: ‸S; }", "contains itself"},
	{"struct S { s: ‸string; }", "use a table"},
	{"struct S { a: int = ‸1; }", "cannot have a default"},
	{"struct S { a: int (‸deprecated); }", "always present"},
	{"struct S { a: [int:‸0]; }", "from 1 to 65535"},
	{"struct A { a: [long:65535]; } struct B { ‸b: [A:65535]; }", "too large"},
	{"struct S { a: int; } root_type ‸S;", "must be a table"},
	{"struct S { a: int; } rpc_service R { M(‸S): S; }", "a request must be a table"},
	{`table T {} rpc_service R { M(T): T (‸streaming: "both"); }`, `"bidi"`},
	{`file_identifier ‸"ABC";`, "exactly 4 bytes"},
}

func TestErrorsGivePlaceAndCause(t *testing.T) {
	for _, test := range defects {
		before, after, _ := strings.Cut(test.src, "‸")
		lines := strings.Split(before, "\n")
		place := fmt.Sprintf("a.fbs:%d:%d: ", len(lines), 1+len([]rune(lines[len(lines)-1])))
		_, err := load(before + after)
		if err == nil || !strings.HasPrefix(err.Error(), place) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s\n\tgot  %v\n\twant %s... %s", test.src, err, place, test.want)
		}
	}
}

// FuzzLoad takes any text for a schema, as a client does with what reflection returns,
// and reads the simplest reply of each method by it.
func FuzzLoad(f *testing.F) {
	f.Add(store)
	for _, test := range defects {
		f.Add(strings.Replace(test.src, "‸", "", 1))
	}
	f.Fuzz(func(t *testing.T, src string) {
		s, err := load(src)
		if err != nil {
			if e, ok := errors.AsType[*schema.Error](err); !ok || e.Pos.Line < 1 || e.Pos.Column < 1 {
				t.Errorf("the error has no place: %v", err)
			}
			return
		}
		var types dynamic.Types
		for _, service := range s.Files[0].Services {
			for _, m := range service.Methods {
				const emptyTable = "\x08\x00\x00\x00\x04\x00\x04\x00\x04\x00\x00\x00"
				typ := types.Table(m.Reply)
				if table, err := typ.Verify([]byte(emptyTable)); err == nil && !json.Valid(typ.AppendJSON(nil, table)) {
					t.Errorf("an empty %s prints as %s", typ.Name, typ.AppendJSON(nil, table))
				}
			}
		}
	})
}
