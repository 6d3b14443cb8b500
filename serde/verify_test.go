package serde_test

import (
	"slices"
	"strings"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

// validPut is {key: "ab", value: [9], version: 1}.
var validPut = []byte{
	16, 0, 0, 0, // 0: root offset
	10, 0, 24, 0, 4, 0, 16, 0, 8, 0, 0, 0, // 4: vtable and padding
	12, 0, 0, 0, // 16: table
	16, 0, 0, 0, // 20: key
	1, 0, 0, 0, 0, 0, 0, 0, // 24: version
	12, 0, 0, 0, // 32: value
	2, 0, 0, 0, 'a', 'b', 0, 0, // 36
	1, 0, 0, 0, 9, // 44
}

func TestVerifyNamesTheDefect(t *testing.T) {
	if got, want := verify(t, fixture.VerifyPut, validPut).String(), `{"key":"ab","value":[9],"version":1}`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	for _, test := range []struct {
		at    int
		bytes string
		want  string
	}{
		{0, "\x00", "invalid fixture.Put: offset at byte 0 refers to itself"},
		{0, "\x11", "table at byte 17 is not aligned to 4"},
		{0, "\xfc\xff\xff\xff", "table of 4 bytes at byte 4294967292 lies outside the 49-byte message"},
		{16, "\x14", "vtable of 2 bytes at byte -4 lies outside"},
		{16, "\x00\x00\x00\x80", "vtable of 2 bytes at byte 2147483664 lies outside"},
		{16, "\x0b", "vtable at byte 5 is not aligned to 2"},
		{4, "\x09", "vtable at byte 4 has the odd size 9"},
		{4, "\x40", "vtable of 64 bytes at byte 4 lies outside"},
		{12, "\x0c", "field version: value at byte 28 is not aligned to 8"},
		{12, "\x20", "field version: value of 8 bytes at byte 48 lies outside"},
		{20, "\x00", "field key: offset at byte 20 refers to itself"},
		{20, "\x12", "field key: string at byte 38 is not aligned to 4"},
		{36, "\xff\xff\xff\xff", "field key: string of 4294967300 bytes at byte 36 lies outside"},
		{42, "c", "field key: string at byte 36 lacks its terminating zero"},
		{44, "\x02", "field value: vector of 6 bytes at byte 44 lies outside"},
	} {
		buf := slices.Clone(validPut)
		copy(buf[test.at:], test.bytes)
		_, err := fixture.VerifyPut(buf)
		wantError(t, err, test.want)
	}

	_, err := fixture.VerifyPut(nil)
	wantError(t, err, "0 bytes are too few")
	_, err = fixture.VerifyStrict(marshal(t, &fixture.OldPut{Key: "k"}))
	wantError(t, err, "field ids: is required but missing")

	buf := marshal(t, &fixture.All{Puts: []*fixture.Put{{}, {Key: "k"}}})
	buf[len(buf)-1] = 1
	_, err = fixture.VerifyAll(buf)
	wantError(t, err, "field puts[1].key: string")
}

// Slots of fixture.Node.
const (
	nodeLeft = iota
	nodeRight
	nodeChildren
	nodeLabels
	nodePayloadType
	nodePayload
	nodeSlots
)

// node builds a Node upstream, with target in the given slots.
func node(b *flatbuffers.Builder, target flatbuffers.UOffsetT, slots ...int) flatbuffers.UOffsetT {
	b.StartObject(nodeSlots)
	for _, slot := range slots {
		b.PrependUOffsetTSlot(slot, target, 0)
	}
	return b.EndObject()
}

// repeated builds a vector of n offsets to one target.
func repeated(b *flatbuffers.Builder, target flatbuffers.UOffsetT, n int) flatbuffers.UOffsetT {
	return b.CreateVectorOfTables(slices.Repeat([]flatbuffers.UOffsetT{target}, n))
}

func upstream(root func(*flatbuffers.Builder) flatbuffers.UOffsetT) []byte {
	b := flatbuffers.NewBuilder(0)
	b.Finish(root(b))
	return b.FinishedBytes()
}

func TestVerifyLimits(t *testing.T) {
	type builder = func(*flatbuffers.Builder) flatbuffers.UOffsetT
	nested := func(depth int, slots ...int) builder {
		return func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			n := node(b, 0)
			for range depth - 1 {
				n = node(b, n, slots...)
			}
			return n
		}
	}
	wide := func(tables int) builder {
		return func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			return node(b, repeated(b, node(b, 0), tables-1), nodeChildren)
		}
	}
	labelled := func(nodes, labels, length int) builder {
		return func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			child := node(b, repeated(b, b.CreateString(strings.Repeat("a", length)), labels), nodeLabels)
			return node(b, repeated(b, child, nodes), nodeChildren)
		}
	}
	for _, test := range []struct {
		name string
		root builder
		want string // in the error
	}{
		{"depth 64", nested(64, nodeLeft), ""},
		{"depth 65", nested(65, nodeLeft), "field left.left.left.left.(...).left.left.left.left: tables nest more than 64 deep"},
		{"a million tables", wide(1_000_000), ""},
		{"one table more", wide(1_000_001), "more than 1000000 tables"},
		{"ordinary sharing", labelled(1, 1000, 1000), ""},
		{"shared tables", nested(60, nodeLeft, nodeRight), "shared offsets expand"},
		{"empty tables, which are larger unpacked", func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
			return node(b, repeated(b, wide(200)(b), 200), nodeChildren)
		}, "shared offsets expand"},
		{"shared vectors", labelled(5000, 5000, 0), "shared offsets expand"},
		{"a shared string", labelled(1, 1000, 1<<20), "shared offsets expand"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if buf := upstream(test.root); test.want == "" {
				verify(t, fixture.VerifyNode, buf)
			} else {
				_, err := fixture.VerifyNode(buf)
				wantError(t, err, test.want)
			}
		})
	}
}

func TestUnknownUnionMemberIsNotFollowed(t *testing.T) {
	buf := upstream(func(b *flatbuffers.Builder) flatbuffers.UOffsetT {
		notATable := b.CreateString("member of a newer schema")
		b.StartObject(nodeSlots)
		b.PrependUOffsetTSlot(nodePayload, notATable, 0)
		b.PrependByteSlot(nodePayloadType, 99, 0)
		return node(b, b.EndObject(), nodeLeft)
	})
	left := verify(t, fixture.VerifyNode, buf).Left()
	if _, ok := left.Payload().Put(); ok || left.PayloadType() != 99 || left.UnpackKnown().Payload != nil {
		t.Errorf("the member is taken for a known one")
	}
	if got := left.String(); got != `{"payload_type":99}` {
		t.Errorf("printed %s", got)
	}
	_, err := left.MarshalJSON()
	wantError(t, err, "field payload of fixture.Node: the union fixture.Payload has no member 99")
	wantRefusal(t, left)
}
