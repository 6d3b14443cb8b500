package serde_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

// Slots of fixture.Extra.
const (
	extraPartsType, extraParts           = 2, 3
	extraEntries, extraInner, extraSlots = 5, 9, 12
)

// flexMap is the FlexBuffer {"a": [-1, "s"]}.
var flexMap = []byte{
	'a', 0, 1, 's', 0, // 0: the key and the string
	2, 0xff, 4, 1 << 2, 5 << 2, // 5: the vector
	1, 11, // 10: the keys
	1, 1, 1, 9, 10 << 2, // 12: the map
	2, 9 << 2, 1, // 17: the root
}

// extra has every field but next set, and its vectors in order.
func extra(t failer) *fixture.Extra {
	return &fixture.Extra{
		Part: &fixture.Range{Start: 1, Length: 2},
		Parts: []fixture.Part{
			&fixture.Put{Key: "k"}, fixture.PartAsText("t"), nil, &fixture.Box{Level: fixture.LevelHigh}, &fixture.PartAsSpare{Start: 3},
		},
		Ranges:   []fixture.Range{{Start: -1}, {Start: 1, Length: 9}},
		Entries:  []*fixture.Entry{{Name: "a"}, {Name: "b", Count: 2}},
		Ranks:    []*fixture.Rank{{Place: 1}, {Place: 7, Name: "default"}},
		Regions:  []*fixture.Region{{}, {Range: &fixture.Range{Length: 1}, Name: "r"}},
		Greeting: "hi",
		Inner:    marshal(t, &fixture.Extra{Part: fixture.PartAsText("inner")}),
		Flex:     flexMap,
	}
}

func wides() *fixture.Wides {
	return &fixture.Wides{Flag: true, One: fixture.WideAsText("t"), Many: []fixture.Wide{&fixture.Put{Version: 1}, nil, fixture.WideAsText("")}}
}

func TestExtraRoundTrips(t *testing.T) {
	want := extra(t)
	v := verify(t, fixture.VerifyExtra, marshal(t, &fixture.Extra{Next: want})).Next()
	const text = `{"part_type":"Range","part":{"start":1,"length":2},"parts_type":["Put","Text","NONE","Box","Spare"],` +
		`"parts":[{"key":"k"},"t",null,{"level":"High","corners":[{"tag":0,"x":0,"on":false},{"tag":0,"x":0,"on":false}],"id":[0,0,0]},{"start":3,"length":0}],` +
		`"ranges":[{"start":-1,"length":0},{"start":1,"length":9}],"entries":[{"name":"a"},{"name":"b","count":2}],` +
		`"ranks":[{"place":1},{"place":7,"name":"default"}],"regions":[{},{"range":{"start":0,"length":1},"name":"r"}],"greeting":"hi",` +
		`"inner":{"part_type":"Text","part":"inner","greeting":""},"flex":{"a":[-1,"s"]}}`
	forwarded := marshal(t, v)
	for name, v := range map[string]fixture.ExtraView{"built": v, "forwarded": verify(t, fixture.VerifyExtra, forwarded)} {
		if got := v.Unpack(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: unpacked %+v", name, got)
		}
		if v.String() != text {
			t.Errorf("%s: printed\n%v, want\n%s", name, v, text)
		}
		buf, pos := serde.Table(v).Position()
		theirs := flatbuffers.Table{Bytes: buf, Pos: flatbuffers.UOffsetT(pos)}
		for slot, align := range map[int]flatbuffers.UOffsetT{extraParts: 16, extraEntries: 32, extraInner: 8} {
			if at := theirs.Vector(flatbuffers.UOffsetT(theirs.Offset(entry(slot)))); at%align != 0 {
				t.Errorf("%s: the vector in slot %d is at %d, which is not aligned to %d", name, slot, at, align)
			}
		}
	}
	if text, ok := v.InnerNestedRoot().Part().Text(); !ok || text != "inner" {
		t.Errorf("the nested root holds %q", text)
	}
	if _, ok := v.Part().Spare(); ok {
		t.Error("a member is taken for another of its type")
	}
}

func TestWideTags(t *testing.T) {
	v := verify(t, fixture.VerifyWides, marshal(t, wides()))
	if got := v.Unpack(); !reflect.DeepEqual(got, wides()) || v.OneType() != 1<<32 || !slices.Equal(v.ManyType().Slice(), []fixture.WideType{-5, 0, 1 << 32}) {
		t.Errorf("read %v", v)
	}
}

func TestStringDefault(t *testing.T) {
	absent := verify(t, fixture.VerifyExtra, marshal(t, fixture.NewExtra()))
	empty := verify(t, fixture.VerifyExtra, marshal(t, &fixture.Extra{}))
	if absent.HasGreeting() || absent.Greeting() != "hello" || string(absent.GreetingBytes()) != "hello" || empty.Greeting() != "" {
		t.Errorf("got %v and %v", absent, empty)
	}
}

func TestKeyedVectorsAreSortedAndSearched(t *testing.T) {
	forwarded := verify(t, fixture.VerifyEntry, marshal(t, &fixture.Entry{Name: "b", Count: 2})).Forward()
	m := &fixture.Extra{
		Entries: []*fixture.Entry{{Name: "é", Count: 4}, {Name: "c", Count: 3}, forwarded, {Name: "B", Count: 1}},
		Ranks:   []*fixture.Rank{{Place: 9}, nil, {Place: -2, Name: "least"}},
		Ranges:  []fixture.Range{{Start: 5, Length: 1}, {Start: -5, Length: 2}},
		Regions: []*fixture.Region{{Range: &fixture.Range{Start: 1, Length: 2}, Name: "r"}, {Range: &fixture.Range{Start: 1}}, {}},
	}
	v := verify(t, fixture.VerifyExtra, marshal(t, m))
	if m.Entries[0].Name != "é" || m.Ranges[0].Start != 5 {
		t.Error("the caller's slices were reordered")
	}
	for i, key := range []string{"B", "b", "c", "é"} {
		if e, ok := v.EntriesByKey(key); !ok || int(e.Count()) != i+1 || v.Entries().At(i).Name() != key {
			t.Errorf("%s: found %v in %v", key, e, v)
		}
	}
	least, _ := v.RanksByKey(-2)
	_, hasDefault := v.RanksByKey(7)
	span, _ := v.RangesByKey(5)
	region, _ := v.RegionsByKey(fixture.Range{Start: 1, Length: 2})
	if least.Name() != "least" || !hasDefault || span.Length != 1 || region.Name() != "r" {
		t.Errorf("found %v, %v, %v and %v in %v", least, hasDefault, span, region, v)
	}
	if e, ok := v.EntriesByKey("bb"); ok {
		t.Errorf("found %v", e)
	}

	var b serde.Builder
	sorted, long := extra(t), strings.Repeat("k", 100)
	build(t, &b, sorted)
	if n := testutil.Allocations(0, 10, func() {
		v.EntriesByKey(long)
		_, _ = b.Build(sorted)
	}); n != 0 {
		t.Errorf("a lookup and a build of sorted vectors allocate %v times", n)
	}
}

func TestVerifyUnionsAndNestedBuffers(t *testing.T) {
	parts := func(tags []byte, values int) []byte {
		return upstream(func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			var tagVector, valueVector flatbuffers.UOffsetT
			if values >= 0 {
				valueVector = repeated(b, b.CreateString("s"), values)
			}
			if tags != nil {
				tagVector = b.CreateByteVector(tags)
			}
			b.StartObject(extraSlots)
			b.PrependUOffsetTSlot(extraPartsType, tagVector, 0)
			b.PrependUOffsetTSlot(extraParts, valueVector, 0)
			return b.EndObject()
		})
	}
	nest := func(depth int) (buf []byte) {
		for range depth {
			buf = marshal(t, &fixture.Extra{Inner: buf})
		}
		return buf
	}
	tagOnly := func(tag byte) []byte {
		return upstream(func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			b.StartObject(extraSlots)
			b.PrependByteSlot(0, tag, 0)
			return b.EndObject()
		})
	}
	text, box := byte(fixture.PartText), byte(fixture.PartBox)
	if s, ok := verify(t, fixture.VerifyExtra, tagOnly(text)).Part().Text(); !ok || s != "" {
		t.Errorf("a tag without its string reads as %q, %v", s, ok)
	}
	for want, buf := range map[string][]byte{
		"field part: has the tag of the struct Box": tagOnly(box),
		"field parts: has 2 values and 1 tags":      parts([]byte{text}, 2),
		"field parts: has values but no tags":       parts(nil, 0),
		"field parts: has tags but no values":       parts([]byte{}, -1),
		"field parts[1]: struct of 64 bytes":        parts([]byte{text, box}, 2),
		"field inner: 3 bytes are too few":          marshal(t, &fixture.Extra{Inner: []byte{1, 2, 3}}),
		"field inner: offset at byte 0 refers":      marshal(t, &fixture.Extra{Inner: make([]byte, 12)}),
		"inner: tables nest more than 64 deep":      nest(65),
	} {
		_, err := fixture.VerifyExtra(buf)
		wantError(t, err, want)
	}
	verify(t, fixture.VerifyExtra, nest(64))

	// Bytes count once however deeply they are nested.
	large := marshal(t, &fixture.Extra{Flex: make([]byte, 3<<20)})
	for range 30 {
		large = marshal(t, &fixture.Extra{Inner: large})
	}
	verify(t, fixture.VerifyExtra, large)

	newer := verify(t, fixture.VerifyExtra, parts([]byte{99, text}, 2))
	if got := newer.String(); got != `{"parts_type":[99,"Text"],"parts":[null,"s"]}` {
		t.Errorf("printed %s", got)
	}
	if got := fmt.Sprint(newer.Parts(), fixture.PartView{}); got != `[fixture.Part(99) Text "s"] NONE` {
		t.Errorf("its unions print as %s", got)
	}
	if got := newer.UnpackKnown().Parts; !reflect.DeepEqual(got, []fixture.Part{nil, fixture.PartAsText("s")}) {
		t.Errorf("unpacked %v", got)
	}
}

func TestFlexBuffersPrint(t *testing.T) {
	// Each vector holds the one before it twice.
	bomb := []byte{0, 0, 0, 0, 0}
	for range 50 {
		bomb = append(bomb, 2, 5, 6, 10<<2, 10<<2)
	}
	bomb = append(bomb, 4, 10<<2, 1)
	for _, test := range []struct {
		flex      []byte
		want      string
		malformed bool
	}{
		{[]byte{0, 0, 1}, "null", false},
		{[]byte{0xff, 0xff, 2<<2 | 1, 2}, "65535", false},
		{[]byte{0, 0, 0xc0, 0x3f, 4, 8<<2 | 2, 1}, "1.5", false},
		{[]byte{2, 1, 0, 2, 36 << 2, 1}, "[true,false]", false},
		{[]byte{1, 2, 0xfd, 3, 19 << 2, 1}, "[1,2,-3]", false},
		{[]byte{2, 'h', 'i', 2, 25 << 2, 1}, `"hi"`, false},
		{[]byte{9, 5 << 2, 1}, "[9,20,1]", true},
		{[]byte{1, 0, 10 << 2, 2, 10 << 2, 1}, "[1,0,40,2,40,1]", true}, // it contains itself
		{bomb, "[0,0,0,0,0,2,5,6,40,40,2,", true},
	} {
		v := verify(t, fixture.VerifyExtra, marshal(t, &fixture.Extra{Greeting: "hello", Flex: test.flex}))
		if !strings.HasPrefix(v.String(), `{"flex":`+test.want) {
			t.Errorf("printed %.100s, want %s", v, test.want)
		}
		if _, err := v.MarshalJSON(); (err != nil) != test.malformed {
			t.Errorf("%s: MarshalJSON gives the error %v", test.want, err)
		}
	}
}
