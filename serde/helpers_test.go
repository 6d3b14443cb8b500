package serde_test

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

// failer is what *testing.T, *testing.F and *rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func marshal(t failer, m serde.Message) []byte {
	t.Helper()
	buf, err := serde.Marshal(m)
	if err != nil {
		t.Fatalf("Marshal: %v", err)
	}
	return buf
}

func build(t failer, b *serde.Builder, m serde.Message) [][]byte {
	t.Helper()
	segments, err := b.Build(m)
	if err != nil {
		t.Fatalf("Build: %v", err)
	}
	return segments
}

func verify[V serde.View](t failer, check func([]byte) (V, error), buf []byte) V {
	t.Helper()
	v, err := check(buf)
	if err != nil {
		t.Fatalf("Verify: %v", err)
	}
	return v
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that contains %q", err, text)
	}
}

// refersTo reports whether one of the segments is the very memory of data.
func refersTo(segments [][]byte, data []byte) bool {
	for _, s := range segments {
		if &s[0] == &data[0] && len(s) == len(data) {
			return true
		}
	}
	return false
}

// shifted returns a copy of buf at an address that is n past an aligned one.
func shifted(buf []byte, n int) []byte {
	return append(make([]byte, n, 64+len(buf)), buf...)[n:]
}

// chain returns n nodes, each the left child of the one before.
func chain(n int) (root *fixture.Node) {
	for range n {
		root = &fixture.Node{Left: root}
	}
	return root
}

// sample has every field set, and none to its default.
func sample() *fixture.All {
	box := fixture.Box{Level: fixture.LevelLow, Corners: [2]fixture.Point{{Tag: 1, X: 2, On: true}, {X: -4}}, Id: [3]uint8{7, 8, 9}}
	return &fixture.All{
		I8: -8, U8: 8, I16: -16, U16: 16, I32: -32, U32: 32, I64: -64, U64: 1 << 63, F32: 0.25, F64: 1e100,
		Level: fixture.LevelLow, Mode: fixture.ModeRead | fixture.ModeExec, Maybe: new(int32(0)),
		Name:    "é\"\n",
		Point:   &fixture.Point{Tag: -1, X: 0.5, On: true},
		Box:     &box,
		Put:     &fixture.Put{Key: "k", Version: 2},
		Payload: &fixture.PayloadAsAgain{Sync: true},
		Data:    []byte{1, 255},
		Flags:   []bool{true, false},
		Doubles: []float64{1, -2.5},
		Levels:  []fixture.Level{fixture.LevelHigh, 5},
		Names:   []string{"", "b"},
		Boxes:   []fixture.Box{{}},
		Puts:    []*fixture.Put{{Key: "x"}, {}},
	}
}

// Generators of random messages. Lengths straddle the size from which fields go
// by reference, and the size of a builder's first chunk.

var anyLength = rapid.OneOf(rapid.IntRange(0, 9), rapid.IntRange(505, 520), rapid.IntRange(4000, 4200))

var anyString = rapid.Custom(func(t *rapid.T) string {
	return rapid.String().Draw(t, "start") + strings.Repeat("s", anyLength.Draw(t, "length"))
})

// vectorOf generates a short slice, repeated to make a long one, or nil.
func vectorOf[T any](element *rapid.Generator[T], repeats ...int) *rapid.Generator[[]T] {
	return rapid.Custom(func(t *rapid.T) []T {
		if rapid.Bool().Draw(t, "absent") {
			return nil
		}
		s, unit := []T{}, rapid.SliceOfN(element, 0, 4).Draw(t, "elements")
		for range rapid.SampledFrom(append(repeats, 1)).Draw(t, "repeats") {
			s = append(s, unit...)
		}
		return s
	})
}

func orNil[T any](g *rapid.Generator[*T]) *rapid.Generator[*T] {
	return rapid.OneOf(rapid.Just[*T](nil), g)
}

var anyPut = rapid.Custom(func(t *rapid.T) *fixture.Put {
	put := &fixture.Put{
		Key:     anyString.Draw(t, "key"),
		Version: rapid.Uint64().Draw(t, "version"),
		Sync:    rapid.Bool().Draw(t, "sync"),
	}
	if n := anyLength.Draw(t, "length"); n > 0 {
		put.Value = bytes.Repeat([]byte{0xfe}, n-1)
	}
	return put
})

func anyPayload(t *rapid.T, depth int) fixture.Payload {
	switch rapid.IntRange(0, 3).Draw(t, "member") {
	case 1:
		return anyPut.Draw(t, "put")
	case 2:
		return (*fixture.PayloadAsAgain)(anyPut.Draw(t, "again"))
	case 3:
		return anyNode(t, depth)
	}
	return nil
}

func anyNode(t *rapid.T, depth int) *fixture.Node {
	n := &fixture.Node{Labels: vectorOf(anyString).Draw(t, "labels")}
	if depth > 0 {
		n.Left, n.Payload = anyNode(t, depth-1), anyPayload(t, depth-1)
		for range rapid.IntRange(0, 2).Draw(t, "children") {
			n.Children = append(n.Children, anyNode(t, depth-1))
		}
	}
	return n
}

var anyAll = rapid.Custom(func(t *rapid.T) *fixture.All {
	return &fixture.All{
		Flag:    rapid.Bool().Draw(t, "flag"),
		I8:      rapid.Int8().Draw(t, "i8"),
		U8:      rapid.Uint8().Draw(t, "u8"),
		I16:     rapid.Int16().Draw(t, "i16"),
		U16:     rapid.Uint16().Draw(t, "u16"),
		I32:     rapid.Int32().Draw(t, "i32"),
		U32:     rapid.Uint32().Draw(t, "u32"),
		I64:     rapid.Int64().Draw(t, "i64"),
		U64:     rapid.Uint64().Draw(t, "u64"),
		F32:     rapid.Float32().Draw(t, "f32"),
		F64:     rapid.Float64().Draw(t, "f64"),
		Level:   rapid.Make[fixture.Level]().Draw(t, "level"),
		Mode:    rapid.Make[fixture.Mode]().Draw(t, "mode"),
		Maybe:   rapid.Ptr(rapid.Int32(), true).Draw(t, "maybe"),
		Name:    anyString.Draw(t, "name"),
		Point:   rapid.Ptr(rapid.Make[fixture.Point](), true).Draw(t, "point"),
		Box:     rapid.Ptr(rapid.Make[fixture.Box](), true).Draw(t, "box"),
		Put:     orNil(anyPut).Draw(t, "put"),
		Payload: anyPayload(t, 2),
		Data:    vectorOf(rapid.Byte(), 255, 256).Draw(t, "data"),
		Flags:   vectorOf(rapid.Bool(), 300).Draw(t, "flags"),
		Doubles: vectorOf(rapid.Float64(), 32).Draw(t, "doubles"),
		Levels:  vectorOf(rapid.Make[fixture.Level](), 129).Draw(t, "levels"),
		Names:   vectorOf(anyString, 3).Draw(t, "names"),
		Boxes:   vectorOf(rapid.Make[fixture.Box](), 50).Draw(t, "boxes"),
		Puts:    vectorOf(anyPut, 5).Draw(t, "puts"),
	}
})
