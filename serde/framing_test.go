package serde_test

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"reflect"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

func marshalPrefixed(t *testing.T, m serde.Message) []byte {
	t.Helper()
	buf, err := serde.MarshalSizePrefixed(m)
	if err != nil {
		t.Fatal(err)
	}
	return buf
}

func TestSizePrefixedMessagesFollowOneAnother(t *testing.T) {
	whole := verify(t, fixture.VerifyAll, marshal(t, sample()))
	rest := append(marshalPrefixed(t, sample()), marshalPrefixed(t, whole)...)
	for range 2 {
		if !fixture.TypeOfAll.HasIdentifier(rest[4:]) || fixture.TypeOfAll.HasIdentifier(rest) {
			t.Error("the identifier is not after the prefix and the root offset")
		}
		table, after, err := fixture.TypeOfAll.VerifySizePrefixed(rest)
		if err != nil {
			t.Fatal(err)
		}
		// Without its prefix the message must be aligned anew.
		if got := verify(t, fixture.VerifyAll, marshal(t, fixture.AllView(table))); !reflect.DeepEqual(got.Unpack(), sample()) {
			t.Errorf("forwarded %v", got)
		}
		rest = after
	}
	_, _, err := fixture.TypeOfPut.VerifySizePrefixed(append([]byte{12}, make([]byte, 15)...))
	wantError(t, err, "offset at byte 4 refers to itself")
	for _, short := range [][]byte{rest, marshalPrefixed(t, sample())[:100]} {
		if _, _, err := fixture.TypeOfAll.VerifySizePrefixed(short); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes gave %v", len(short), err)
		}
	}
}

func TestSizePrefixIsNotTakenForTheRootOffset(t *testing.T) {
	b := flatbuffers.NewBuilder(0)
	last := node(b, 0) // the prefix, read as an offset, leads here
	b.CreateString("secret")
	b.FinishSizePrefixed(node(b, last, nodeLeft))
	table, _, err := fixture.TypeOfNode.VerifySizePrefixed(b.FinishedBytes())
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(marshal(t, fixture.NodeView(table).Left()), []byte("secret")) {
		t.Error("a nested table took its parent along")
	}
}

func TestFlatcAgreesOnSizePrefixes(t *testing.T) {
	dir := t.TempDir()
	flatc(t, dir, "--json", "--size-prefixed", "--", writeFile(t, dir, "m.bin", marshalPrefixed(t, sample())))
	flatc(t, dir, "--binary", "--size-prefixed", filepath.Join(dir, "m.json"))
	table, rest, err := fixture.TypeOfAll.VerifySizePrefixed(readFile(t, dir, "m.bin"))
	if err != nil || len(rest) != 0 || !reflect.DeepEqual(fixture.AllView(table).Unpack(), sample()) {
		t.Errorf("got %v, %d more bytes and %v", fixture.AllView(table), len(rest), err)
	}
}

func TestUpstreamMessagesAreSentAsTheyAre(t *testing.T) {
	put := benchmarkPut(1000)
	buf := upstream(func(b *flatbuffers.Builder) flatbuffers.UOffsetT { return upstreamBuildPut(b, put) })
	theirs := flatbuffers.Table{Bytes: buf, Pos: flatbuffers.GetUOffsetT(buf)}
	adopted, err := serde.FromUpstream[fixture.PutView](theirs)
	if err != nil {
		t.Fatal(err)
	}
	var b serde.Builder
	for _, m := range []serde.Message{verify(t, fixture.VerifyPut, buf), adopted, adopted.Forward()} {
		if segments := build(t, &b, m); len(segments) != 1 || !refersTo(segments, buf) {
			t.Errorf("a %T is not sent from where it lies", m)
		}
	}

	// Their table may also be one inside a message.
	buf = marshal(t, &fixture.All{Put: put})
	_, pos := serde.Table(verify(t, fixture.VerifyAll, buf).Put()).Position()
	adopted, err = serde.FromUpstream[fixture.PutView](flatbuffers.Table{Bytes: buf, Pos: flatbuffers.UOffsetT(pos)})
	if err != nil || !reflect.DeepEqual(verify(t, fixture.VerifyPut, marshal(t, adopted)).Unpack(), put) {
		t.Errorf("got %v and %v", adopted, err)
	}
	_, err = serde.FromUpstream[fixture.PutView](flatbuffers.Table{Bytes: buf, Pos: 1 << 30})
	wantError(t, err, "lies outside")
}
