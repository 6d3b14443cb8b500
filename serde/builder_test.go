package serde_test

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	"pgregory.net/rapid"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

func TestRoundTrip(t *testing.T) {
	var reused serde.Builder
	rapid.Check(t, func(t *rapid.T) {
		want := anyAll.Draw(t, "message")
		segments := build(t, &reused, want)
		if slices.ContainsFunc(segments, func(s []byte) bool { return len(s) == 0 }) {
			t.Fatal("a segment is empty")
		}
		buf := bytes.Join(segments, nil)
		if fresh := bytes.Join(build(t, new(serde.Builder), want), nil); !bytes.Equal(buf, fresh) {
			t.Fatal("the bytes depend on what the builder built before")
		}
		view := verify(t, fixture.VerifyAll, shifted(buf, rapid.IntRange(0, 7).Draw(t, "shift")))
		if got := view.Unpack(); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v", got)
		}
		if got := view.Doubles().Slice(); !slices.Equal(got, want.Doubles) {
			t.Fatalf("Slice gives %v", got)
		}
		if rapid.Bool().Draw(t, "reset") {
			reused.Reset()
		}
	})
}

func TestLargeFieldsGoByReference(t *testing.T) {
	for _, test := range []struct {
		name         string
		small, large *fixture.All
	}{
		{"bytes", &fixture.All{Data: make([]byte, 511)}, &fixture.All{Data: make([]byte, 512)}},
		{"string", &fixture.All{Name: strings.Repeat("a", 511)}, &fixture.All{Name: strings.Repeat("a", 512)}},
		{"doubles", &fixture.All{Doubles: make([]float64, 63)}, &fixture.All{Doubles: make([]float64, 64)}},
		{"bools", &fixture.All{Flags: make([]bool, 511)}, &fixture.All{Flags: make([]bool, 512)}},
	} {
		var b serde.Builder
		if s := build(t, &b, test.large); len(s) < 2 || len(s[1]) != 512 || !b.Refers() {
			t.Errorf("%s of 512 bytes: %d segments, Refers %v", test.name, len(s), b.Refers())
		}
		if s := build(t, &b, test.small); len(s) != 1 || b.Refers() {
			t.Errorf("%s under 512 bytes: %d segments, Refers %v", test.name, len(s), b.Refers())
		}
	}
	value := make([]byte, 1<<20)
	if !refersTo(build(t, new(serde.Builder), &fixture.Put{Value: value}), value) {
		t.Error("the value was copied")
	}
}

func TestWarmBuilderDoesNotAllocate(t *testing.T) {
	large := sample()
	large.Data, large.Boxes = make([]byte, 1<<20), make([]fixture.Box, 500)
	large.Puts = slices.Repeat(large.Puts, 500)
	view := verify(t, fixture.VerifyAll, marshal(t, sample()))
	for name, m := range map[string]serde.Message{
		"small":       sample(),
		"large":       large,
		"view":        view,
		"nested view": view.Put(),
		"forwarded":   &fixture.All{Put: verify(t, fixture.VerifyPut, marshal(t, &fixture.Put{Key: "k"})).Forward()},
	} {
		var b serde.Builder
		if n := testutil.Allocations(0, 10, func() { build(t, &b, m); b.Reset() }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func TestResetDropsMemory(t *testing.T) {
	var b serde.Builder
	value := make([]byte, 1<<20)
	segments := build(t, &b, &fixture.All{Data: value, Boxes: make([]fixture.Box, 1<<14)})
	callers, own := weak.Make(&value[0]), weak.Make(&segments[len(segments)-1][0])
	b.Reset()
	runtime.GC()
	if callers.Value() != nil || b.Refers() {
		t.Error("the builder still refers to the caller's memory")
	}
	if own.Value() != nil {
		t.Error("the builder kept a chunk of 1 MiB")
	}
	runtime.KeepAlive(&b)
}

func TestSizeLimitIsExact(t *testing.T) {
	// One MiB, referred to many times, makes 2 GiB without the memory.
	block := make([]byte, 1<<20)
	last := &fixture.Put{Value: block[:512]}
	m := &fixture.All{Puts: append(slices.Repeat([]*fixture.Put{{Value: block}}, 2047), last)}
	var b serde.Builder
	size := func() (n int) {
		for _, s := range build(t, &b, m) {
			n += len(s)
		}
		return n
	}
	last.Value = block[:serde.MaxSize-size()+512]
	if n := size(); n != serde.MaxSize {
		t.Fatalf("built %d bytes, want %d", n, serde.MaxSize)
	}
	last.Value = block[:len(last.Value)+1]
	if _, err := b.Build(m); !errors.Is(err, serde.ErrTooLarge) || b.Refers() {
		t.Fatalf("with one byte more: error %v, Refers %v", err, b.Refers())
	}
}

func TestBuildRefuses(t *testing.T) {
	cycle := new(fixture.Node)
	cycle.Left, cycle.Right, cycle.Children, cycle.Payload = cycle, cycle, []*fixture.Node{cycle, cycle}, cycle
	diamonds := new(fixture.Node)
	for range 60 {
		diamonds = &fixture.Node{Left: diamonds, Right: diamonds}
	}
	deepest := verify(t, fixture.VerifyNode, marshal(t, chain(64)))

	var b serde.Builder
	for _, test := range []struct {
		m    serde.Message
		want string
	}{
		{cycle, "nest more than 64 deep at a fixture.Node; break the cycle"},
		{chain(65), "nest more than 64 deep"},
		{&fixture.Node{Left: deepest.Forward()}, "nest more than 64 deep"},
		{diamonds, "more than 1000000 tables"},
		{&fixture.Strict{Name: "n"}, "required field put of fixture.Strict is missing"},
		{(*fixture.Strict)(nil), "required field name of fixture.Strict is missing"},
		{fixture.StrictView{}, "required field name"},
	} {
		_, err := b.Build(test.m)
		wantError(t, err, test.want)
		if got := bytes.Join(build(t, &b, sample()), nil); !bytes.Equal(got, marshal(t, sample())) {
			t.Errorf("the builder is spoilt after: %v", err)
		}
	}
}

func TestRequiredStringsAndVectorsMayBeEmpty(t *testing.T) {
	view := verify(t, fixture.VerifyStrict, marshal(t, &fixture.Strict{Put: &fixture.Put{}}))
	if got, want := view.String(), `{"name":"","ids":[],"put":{}}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEmptyMessages(t *testing.T) {
	for _, m := range []serde.Message{nil, (*fixture.All)(nil), fixture.AllView{}, fixture.NewAll()} {
		if got := verify(t, fixture.VerifyAll, marshal(t, m)).String(); got != "{}" {
			t.Errorf("%T gives %s", m, got)
		}
	}
}

func TestNegativeZeroIsNotTheDefault(t *testing.T) {
	view := verify(t, fixture.VerifyAll, marshal(t, &fixture.All{F64: math.Copysign(0, -1)}))
	if !math.Signbit(view.F64()) {
		t.Error("the sign was lost")
	}
}

func TestTablesShareVtables(t *testing.T) {
	size := func(n int) int {
		return len(marshal(t, &fixture.All{Puts: slices.Repeat([]*fixture.Put{{Sync: true}}, n)}))
	}
	// An offset in the vector, and the table padded to 8 bytes.
	if each := (size(200) - size(100)) / 100; each != 12 {
		t.Errorf("each table takes %d bytes, want 12", each)
	}
}
