package compat_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/compat"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

func load(t *testing.T, name, src string) *schema.Schema {
	t.Helper()
	s, err := schema.Loader{ReadFile: func(string) ([]byte, error) { return []byte(src), nil }}.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

const base = `namespace n;
enum Color : byte { Red, Green }
struct Point { x: int; y: int; }
table Leaf { name: string (key); blob: [uint8] (payload); }
table Spare {}
union Part { Leaf, Point }
table Tree { size: int = 1; color: Color; at: Point; leaves: [Leaf]; part: Part; data: [ubyte]; next: Tree; }
rpc_service Garden { Plant(Tree): Leaf; Dig(Leaf): Leaf; }
root_type Tree; file_identifier "TREE"; attribute "payload";`

func TestChanges(t *testing.T) {
	for _, test := range []struct{ was, is, want string }{
		{"next: Tree;", "next: Tree; more: [Part];", ""},
		{"Green }", "Green, Blue }", ""},
		{"Red, Green }", "Red, Lime, Green = 1 }", ""},
		{"Leaf, Point }", "Leaf, Point, Tree }", ""},
		{"part: Part;", "part: Part (deprecated);", ""},
		{"size: int = 1;", "old_size: int (deprecated);", ""},
		{"Dig(", "Water(Tree): Tree; Dig(", ""},
		{"Tree", "Bush", ""},
		{"[ubyte]", "[ubyte] (payload)", ""},

		{"size:", "height:", "warning: n.Tree.size was renamed to height"},
		{"size: int", "size: uint", "warning: n.Tree.size changed type from int32 to uint32"},
		{"color: Color", "color: byte", "warning: n.Tree.color changed type from Color (int8) to int8"},
		{"(payload)", "", "warning: n.Leaf.blob is no longer a payload"},
		{"x: int", `x: int (hash: "fnv1_32")`, "warning: the hash of n.Point.x changed"},
		{"Green", "Lime", "warning: n.Color.Green was renamed to Lime"},
		{"table Spare {}", "", "old.fbs:5:7: warning: n.Spare is gone"},

		{"size: int", "size: long", "new.fbs:7:14: breaking: n.Tree.size changed type from int32 to int64"},
		{"[Leaf]", "Leaf", "breaking: n.Tree.leaves changed type from [table Leaf] to table Leaf"},
		{"[Leaf]", "[Spare]", "breaking: n.Spare.name (id 0) was removed"},
		{"= 1", "= 2", "breaking: the default of n.Tree.size changed from 1 to 2"},
		{"= 1", "= null", "breaking: the default of n.Tree.size changed from 1 to null"},
		{"next: Tree;", "", "breaking: n.Tree.next (id 7) was removed"},
		{"size: int = 1;", "", "breaking: n.Tree.size (id 0) was removed"},
		{"size: int = 1;", "first: int = 1; size: int = 1;", "breaking: n.Tree.size moved from id 0 to id 1"},
		{"next: Tree;", "next: Tree; s: string (required);", "breaking: the new field n.Tree.s is required"},
		{"at: Point", "at: Point (required)", "breaking: n.Tree.at became required"},
		{"(key)", "(key, deprecated)", "breaking: n.Leaf.name is no longer required"},
		{"(key)", "(required)", "breaking: the key of n.Leaf changed"},
		{"[ubyte]", `[ubyte] (nested_flatbuffer: "Leaf")`, "breaking: n.Tree.data gained or lost nested_flatbuffer"},
		{"y: int;", "y: int; z: int;", "breaking: the struct n.Point changed from 2 fields in 8 bytes"},
		{"x: int; y: int;", "y: int; x: int;", "breaking: n.Point.x moved"},
		{"y: int", "y: float", "breaking: n.Point.y changed type"},
		{"Red, Green", "Green, Red", "breaking: n.Color.Red changed from 0 to 1"},
		{"Red, Green", "Red", "breaking: n.Color.Green (1) was removed"},
		{": byte", ": short", "breaking: n.Color changed type"},
		{"Leaf, Point", "Point", "breaking: n.Part.Leaf (1) was removed"},
		{"Leaf, Point", "Leaf: string, Point", "breaking: n.Part.Leaf changed type from table Leaf to string"},
		{"union Part", "union Part : int", "breaking: the tag of n.Part changed"},
		{"Dig(Leaf): Leaf;", "", "breaking: the method n.Garden/Dig is gone"},
		{"Dig(Leaf): Leaf", `Dig(Leaf): Leaf (streaming: "server")`, "breaking: the method n.Garden/Dig changed how it streams"},
		{"Dig(Leaf)", "Dig(Tree)", "breaking: n.Tree.name changed type from string to int32"},
		{"namespace n;", "namespace m;", "breaking: the service n.Garden is gone"},
		{"TREE", "BUSH", "breaking: file_identifier changed"},
	} {
		changes := compat.Compare(load(t, "old.fbs", base), load(t, "new.fbs", strings.ReplaceAll(base, test.was, test.is)))
		breaking := slices.ContainsFunc(changes, func(c compat.Change) bool { return c.Breaking })
		if !strings.Contains(fmt.Sprint(changes), test.want) || test.want == "" && changes != nil || breaking != strings.Contains(test.want, "breaking") {
			t.Errorf("%q to %q\n\tgot  %v\n\twant %s", test.was, test.is, changes, test.want)
		}
	}
}

func TestRandomSchemasMatchOnlyThemselves(t *testing.T) {
	for seed := range uint64(100) {
		src, other := flatctest.NewSample(seed).Schema, flatctest.NewSample(seed+1).Schema
		if changes := compat.Compare(load(t, "old.fbs", src), load(t, "new.fbs", src)); changes != nil {
			t.Errorf("seed %d: %v", seed, changes)
		}
		if compat.Compare(load(t, "old.fbs", src), load(t, "new.fbs", other)) == nil {
			t.Errorf("seed %d has no changes from the next", seed)
		}
	}
}
