package serde_test

import (
	"bytes"
	"slices"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func splitBlock(t testing.TB) (block *testsvc.Block, head, payload []byte) {
	block = &testsvc.Block{Before: "b", Data: bytes.Repeat([]byte{7}, 600), After: "a", Inner: &testsvc.Block{Data: make([]byte, 700)}}
	var b serde.Builder
	segments, err := b.Build(block)
	last := len(segments) - 1
	if err != nil || b.PayloadSize() != 600 || &segments[last][0] != &block.Data[0] {
		t.Fatalf("the payload is not the last of %d segments: %v", len(segments), err)
	}
	return block, slices.Concat(segments[:last]...), segments[last]
}

func TestAMessageInTwoPartsIsAWholeOne(t *testing.T) {
	block, head, payload := splitBlock(t)
	whole, err := testsvc.VerifyBlock(slices.Concat(head, payload))
	table, ok := testsvc.TypeOfBlock.VerifyParts(head, payload)
	if err != nil || !ok {
		t.Fatal(err, ok)
	}
	moved, ok := testsvc.TypeOfBlock.MovePayload(serde.Table(whole), make([]byte, 601))
	if _, fits := testsvc.TypeOfBlock.MovePayload(table, make([]byte, 599)); fits || !ok {
		t.Errorf("600 bytes fit in 599: %v, and in 601: %v", fits, ok)
	}
	for _, view := range []testsvc.BlockView{testsvc.BlockView(table), testsvc.BlockView(moved)} {
		forwarded, err := serde.Marshal(view)
		if err != nil || !bytes.Equal(forwarded, slices.Concat(head, payload)) {
			t.Errorf("it is forwarded as other bytes: %v", err)
		}
		nested, _ := serde.Marshal(&testsvc.Block{Data: block.Data, Inner: view.Forward()})
		outer, err := testsvc.VerifyBlock(nested)
		if err != nil || outer.Inner().String() != whole.String() || view.String() != whole.String() {
			t.Errorf("it prints as %v, and inside another as %v, %v", view, outer.Inner(), err)
		}
		buf, pos := serde.Table(view).Position()
		theirs := flatbuffers.Table{Bytes: buf, Pos: flatbuffers.UOffsetT(pos)}
		if got := theirs.ByteVector(theirs.Pos + flatbuffers.UOffsetT(theirs.Offset(6))); !bytes.Equal(got, payload) {
			t.Errorf("upstream reads a payload of %d bytes", len(got))
		}
	}
	for _, cut := range []int{len(head) - 4, len(head) + 4} {
		joined := slices.Concat(head, payload)
		if _, ok := testsvc.TypeOfBlock.VerifyParts(joined[:cut], joined[cut:]); ok {
			t.Errorf("a cut at %d, where the payload starts at %d, was accepted", cut, len(head))
		}
	}
	if _, ok := testsvc.TypeOfNote.VerifyParts(head, payload); ok {
		t.Error("a type without a payload was accepted in two parts")
	}
}

// What verifies in two parts verifies in one, and reads the same.
func FuzzVerifyParts(f *testing.F) {
	_, head, payload := splitBlock(f)
	f.Add(head, payload)
	f.Fuzz(func(t *testing.T, head, payload []byte) {
		table, ok := testsvc.TypeOfBlock.VerifyParts(head, payload)
		if !ok {
			return
		}
		whole, err := testsvc.VerifyBlock(slices.Concat(head, payload))
		if got := testsvc.BlockView(table); err != nil || got.String() != whole.String() || !bytes.Equal(got.Unpack().Data, payload) {
			t.Errorf("the parts are %v, and the whole %v, %v", got, whole, err)
		}
	})
}
