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
	if err != nil || b.Payloads() != 1 || &segments[last][0] != &block.Data[0] {
		t.Fatalf("the payload is not the last of %d segments: %v", len(segments), err)
	}
	return block, slices.Concat(segments[:last]...), segments[last]
}

func moveBlockData(block serde.Table, to []byte) (serde.Table, bool) {
	t := testsvc.TypeOfBlock
	return t.MovePayloadOf(block, &t.Fields[slices.IndexFunc(t.Fields, func(f serde.Field) bool { return f.Payload })], to)
}

func TestAMessageInTwoPartsIsAWholeOne(t *testing.T) {
	block, head, payload := splitBlock(t)
	whole, err := testsvc.VerifyBlock(slices.Concat(head, payload))
	table, ok := testsvc.TypeOfBlock.VerifyInParts(inTwo(head, payload))
	if err != nil || !ok {
		t.Fatal(err, ok)
	}
	moved, ok := moveBlockData(serde.Table(whole), make([]byte, 601))
	if _, fits := moveBlockData(table, make([]byte, 599)); fits || !ok {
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
		if _, ok := testsvc.TypeOfBlock.VerifyInParts(inTwo(joined[:cut], joined[cut:])); ok {
			t.Errorf("a cut at %d, where the payload starts at %d, was accepted", cut, len(head))
		}
	}
	if _, ok := testsvc.TypeOfNote.VerifyInParts(inTwo(head, payload)); ok {
		t.Error("a type without a payload was accepted in two parts")
	}
}

// What verifies in two parts verifies in one, and reads the same.
func FuzzVerifyParts(f *testing.F) {
	_, head, payload := splitBlock(f)
	f.Add(head, payload)
	f.Fuzz(func(t *testing.T, head, payload []byte) {
		table, ok := testsvc.TypeOfBlock.VerifyInParts(inTwo(head, payload))
		if !ok {
			return
		}
		whole, err := testsvc.VerifyBlock(slices.Concat(head, payload))
		if got := testsvc.BlockView(table); err != nil || got.String() != whole.String() || !bytes.Equal(got.Unpack().Data, payload) {
			t.Errorf("the parts are %v, and the whole %v, %v", got, whole, err)
		}
	})
}

func inTwo(head, payload []byte) []serde.Part {
	return []serde.Part{{Before: head, Size: len(payload), Data: payload}}
}

func splitLayer(t testing.TB) (layer *testsvc.Layer, parts []serde.Part) {
	layer = &testsvc.Layer{
		Keys: []float32{200: 1.5}, Values: []float64{100: -2}, Mask: []bool{600: true}, Grades: []testsvc.Grade{testsvc.GradeHigh}, Raw: []byte{},
		Slot: 7, Inner: &testsvc.Layer{Keys: []float32{300: 4}},
	}
	var b serde.Builder
	segments, err := b.Build(layer)
	if err != nil || b.Payloads() != 3 {
		t.Fatalf("got %d payloads apart, and %v", b.Payloads(), err)
	}
	first := len(segments) - 5
	for i := first; i < len(segments); i += 2 {
		parts = append(parts, serde.Part{Before: segments[i-1], Size: len(segments[i]), Data: segments[i]})
	}
	parts[0].Before = slices.Concat(segments[:first]...)
	return layer, parts
}

func TestSeveralPayloadsOfAnyScalar(t *testing.T) {
	layer, parts := splitLayer(t)
	encoded := marshal(t, layer)
	whole := verify(t, testsvc.VerifyLayer, encoded)
	cut, ok := testsvc.TypeOfLayer.VerifyInParts(parts)
	if !ok || parts[1].Field.Name != "values" {
		t.Fatal("the parts do not verify")
	}
	tables := []serde.Table{serde.Table(whole), cut}
	for _, table := range tables {
		for i := range testsvc.TypeOfLayer.Fields {
			if f := &testsvc.TypeOfLayer.Fields[i]; f.Payload {
				table, _ = testsvc.TypeOfLayer.MovePayloadOf(table, f, make([]byte, 1000))
				tables = append(tables, table)
			}
		}
	}
	for i, table := range tables {
		view := testsvc.LayerView(table)
		if view.Keys().At(200) != 1.5 || view.Values().Slice()[100] != -2 || !view.Mask().At(600) || view.Grades().At(0) != testsvc.GradeHigh {
			t.Errorf("view %d reads wrong elements", i)
		}
		var b serde.Builder
		if segments, err := b.Build(view); err != nil || !bytes.Equal(slices.Concat(segments...), encoded) || i == 1 && b.Payloads() != 3 {
			t.Errorf("view %d is forwarded as other bytes, or with %d payloads apart: %v", i, b.Payloads(), err)
		}
		outer := verify(t, testsvc.VerifyLayer, marshal(t, &testsvc.Layer{Inner: view.Forward()}))
		again := verify(t, testsvc.VerifyLayer, marshal(t, outer.Inner()))
		if view.String() != whole.String() || again.String() != whole.String() || !bytes.Equal(marshal(t, view.Unpack()), encoded) {
			t.Errorf("view %d prints or unpacks as another", i)
		}
	}

	parts[0].Data, parts[1].Data = nil, nil
	if early, ok := testsvc.TypeOfLayer.VerifyInParts(parts); !ok || testsvc.LayerView(early).Slot() != 7 || testsvc.LayerView(early).Keys().Len() != 0 {
		t.Error("a message does not read as it should before its payloads have arrived")
	}
	for _, sizes := range [][2]int{{800, 812}, {804, 800}, {808, 808}} {
		parts[0].Size, parts[1].Size = sizes[0], sizes[1]
		if _, ok := testsvc.TypeOfLayer.VerifyInParts(parts); ok {
			t.Errorf("payloads of %v bytes were taken for those of 804 and 808", sizes)
		}
	}
}

func FuzzVerifySeveralParts(f *testing.F) {
	_, p := splitLayer(f)
	f.Add(p[0].Before, p[0].Data, p[1].Before, p[1].Data, p[2].Before, p[2].Data)
	f.Fuzz(func(t *testing.T, a, b, c, d, e, g []byte) {
		table, ok := testsvc.TypeOfLayer.VerifyInParts(slices.Concat(inTwo(a, b), inTwo(c, d), inTwo(e, g)))
		if !ok {
			return
		}
		whole, err := testsvc.VerifyLayer(slices.Concat(a, b, c, d, e, g))
		if got := testsvc.LayerView(table); err != nil || got.String() != whole.String() {
			t.Errorf("the parts are %v, and the whole %v, %v", got, whole, err)
		}
	})
}
