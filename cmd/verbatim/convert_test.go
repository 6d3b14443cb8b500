package main

import (
	"os"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

const (
	olderSchema = `table A {} union U { A }
		table T { s: string; v: [string]; u: U; us: [U]; f: [ubyte] (flexbuffer); n: [ubyte] (nested_flatbuffer: "T"); }
		root_type T;`
	newerSchema = `table A {} table B {} union U { A, B }
		table T { s: string; v: [string]; u: U; us: [U]; f: [ubyte]; n: [ubyte] (nested_flatbuffer: "T"); more: int; }
		root_type T;`
)

func TestDecodeRefusesWhatJSONWouldAlter(t *testing.T) {
	older, newer := writeSchema(t, olderSchema), writeSchema(t, newerSchema)
	for json, want := range map[string]string{
		`{s: "caf\xe9"}`:                 "field s of T: a string is not UTF-8, so JSON cannot hold it; --allow-non-utf8",
		`{v: ["a", "\xed\xa0\x80"]}`:     "field v of T: a string is not UTF-8",
		`{n: {s: "\xc3"}}`:               "field s of T: a string is not UTF-8",
		`{f: [1, 255, 0, 2, 20, 1]}`:     "field f of T: a string is not UTF-8",
		`{f: [9, 20, 1]}`:                "field f of T: the bytes are not a valid FlexBuffer",
		`{s: "\xff", u_type: B, u: {}}`:  "field u of T: the union U has no member 2",
		`{us_type: [A, B], us: [{},{}]}`: "field us of T: the union U has no member 2",
	} {
		binary := toolOutput(t, json, "encode", "--schema", newer, "--allow-non-utf8")
		out := writeFile(t, "out.json", "earlier")
		if got := toolOutput(t, binary, "decode", "--schema", older, "-o", out); !strings.HasPrefix(got, "error: stdin: "+want) {
			t.Errorf("%s gives %q, want the error %q", json, got, want)
		}
		if content, err := os.ReadFile(out); string(content) != "earlier" {
			t.Errorf("%s: the output file has %q, %v", json, content, err)
		}
	}
}

func TestDecodeSaysWhenItLeavesFieldsOut(t *testing.T) {
	binary := toolOutput(t, "{n: {more: 1}}", "encode", "--schema", writeSchema(t, newerSchema))
	if got := toolOutput(t, binary, "decode", "--schema", writeSchema(t, olderSchema)); !strings.HasPrefix(got, "verbatim: warning: a T has fields that the schema lacks") {
		t.Errorf("got %q", got)
	}
}

func TestStringsThatAreNotUTF8AgreeWithFlatc(t *testing.T) {
	const json = `{s: "caf\xe9 \ufffd é", v: ["\xc3", "\xed\xa0\x80", "\xc0\x80\xf4\x90\x80\x80"]}`
	path := writeSchema(t, olderSchema)
	flatc := flatctest.NewFolder(t, path, "--allow-non-utf8")
	theirs := flatc.Encode([]byte(json))[0]
	want := string(flatc.Decode(theirs)[0])
	if got := toolOutput(t, string(theirs), "decode", "--schema", path, "--allow-non-utf8"); got != want+"\n" {
		t.Errorf("printed %s, want %s", got, want)
	}
	ours := toolOutput(t, want, "encode", "--schema", path, "--allow-non-utf8")
	if got := string(flatc.Decode([]byte(ours))[0]); got != want {
		t.Errorf("encoded %s, want %s", got, want)
	}
	if flatctest.Accepts(t, "--json", "--raw-binary", "-o", t.TempDir(), path, "--", writeFile(t, "m.bin", ours)) {
		t.Error("flatc prints it by default, and we do not")
	}
}
