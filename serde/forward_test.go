package serde_test

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
	"github.com/verbatim-rpc/verbatim/serde/internal/release1"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

const newerSchema = "of a newer schema, which only its whole, unchanged message can carry"

// asOld returns a message of the newer schema as a program with the older one receives it.
func asOld(t *testing.T, page *fixture.NewPage) fixture.OldPageView {
	return verify(t, fixture.VerifyOldPage, marshal(t, page))
}

// wantPage checks what a program with the newer schema receives.
func wantPage(t *testing.T, m serde.Message, want *fixture.NewPage) {
	t.Helper()
	if got := verify(t, fixture.VerifyNewPage, marshal(t, m)); !reflect.DeepEqual(got.Unpack(), want) {
		t.Errorf("got %v, want %v", got, verify(t, fixture.VerifyNewPage, marshal(t, want)))
	}
}

func wantRefusal(t *testing.T, m serde.Message) {
	t.Helper()
	_, err := serde.Marshal(m)
	wantError(t, err, newerSchema)
}

// places returns everything in v that can be set, at any depth.
func places(v reflect.Value) (all []reflect.Value) {
	if v.CanSet() {
		all = append(all, v)
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		all = append(all, places(v.Elem())...)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			all = append(all, places(v.Index(i))...)
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				all = append(all, places(field)...)
			}
		}
	}
	return all
}

// checkEveryEdit clears each part of a forwarded struct in turn, which must have the
// effect that it has on a copy.
func checkEveryEdit[M serde.Message, V interface {
	serde.View
	Forward() M
	Unpack() M
}](t *testing.T, check func([]byte) (V, error), m M) {
	for i := range places(reflect.ValueOf(m)) {
		view := verify(t, check, marshal(t, m))
		forwarded, copied := view.Forward(), view.Unpack()
		places(reflect.ValueOf(forwarded))[i].SetZero()
		places(reflect.ValueOf(copied))[i].SetZero()
		want, err := serde.Marshal(copied)
		if err == nil {
			_, err = check(want)
		}
		if err != nil {
			continue // that was a required field, or a byte of a nested FlatBuffer
		}
		if got, want := verify(t, check, marshal(t, forwarded)), verify(t, check, want); !reflect.DeepEqual(got.Unpack(), want.Unpack()) {
			t.Errorf("with part %d cleared, got %v, want %v", i, got, want)
		}
	}
}

func TestClearingAForwardedFieldTakesEffect(t *testing.T) {
	checkEveryEdit(t, fixture.VerifyAll, sample())
	checkEveryEdit(t, fixture.VerifyAll, fixture.NewAll())
	checkEveryEdit(t, fixture.VerifyExtra, extra(t))
	checkEveryEdit(t, fixture.VerifyWides, wides())

	put := verify(t, fixture.VerifyPut, marshal(t, &fixture.Put{Key: "secret", Value: make([]byte, 512)})).Forward()
	put.Key = ""
	segments := build(t, new(serde.Builder), put)
	if bytes.Contains(slices.Concat(segments...), []byte("secret")) || !refersTo(segments, put.Value) {
		t.Error("the cleared field is among the bytes, or the large one was copied")
	}

	zero := verify(t, fixture.VerifyAll, marshal(t, &fixture.All{Point: &fixture.Point{X: math.Copysign(0, -1)}})).Forward()
	zero.Point.X = 0
	if math.Signbit(verify(t, fixture.VerifyAll, marshal(t, zero)).Point().X) {
		t.Error("a change of the sign of zero was missed")
	}
}

func TestUnchangedStructIsSentAsItsView(t *testing.T) {
	check := func(t failer, m *fixture.All) {
		buf := marshal(t, m)
		if !refersTo(build(t, new(serde.Builder), verify(t, fixture.VerifyAll, buf).Forward()), buf) {
			t.Fatalf("it was encoded again")
		}
	}
	check(t, &fixture.All{F64: math.NaN(), Point: &fixture.Point{X: math.NaN()}, Doubles: []float64{math.NaN()}})
	rapid.Check(t, func(t *rapid.T) { check(t, anyAll.Draw(t, "message")) })
}

func TestNoWayOfForwardingDropsWhatIsNewer(t *testing.T) {
	line := &fixture.NewLine{Text: "t", Note: "new"}
	for name, page := range map[string]*fixture.NewPage{
		"field":                 {Title: "new"},
		"field of a table":      {Line: line},
		"field of an element":   {Lines: []*fixture.NewLine{{}, line}},
		"field of a member":     {Mark: line},
		"member":                {Mark: fixture.NewMarkAsWord("new")},
		"member in a vector":    {Marks: []fixture.NewMark{nil, fixture.NewMarkAsWord("new")}},
		"field three tables in": {Next: &fixture.NewPage{Marks: []fixture.NewMark{line}}},
	} {
		t.Run(name, func(t *testing.T) {
			buf := marshal(t, page)
			copied := verify(t, fixture.VerifyOldPage, buf).Unpack()
			clear(buf)
			prefixed, err := serde.MarshalSizePrefixed(page)
			if err != nil {
				t.Fatal(err)
			}
			table, _, err := fixture.TypeOfOldPage.VerifySizePrefixed(prefixed)
			if err != nil {
				t.Fatal(err)
			}
			whole, fromFile := asOld(t, page), fixture.OldPageView(table)
			wantPage(t, whole, page)
			wantPage(t, fromFile, page)
			for _, m := range []*fixture.OldPage{whole.Forward(), copied, fromFile.Forward(), fromFile.Unpack()} {
				wantPage(t, m, page)
				wantPage(t, &fixture.OldPage{Next: m}, &fixture.NewPage{Next: page})
				m.Secret = []byte{1}
				wantRefusal(t, m)
			}

			inner := asOld(t, &fixture.NewPage{Next: page}).Next()
			for _, m := range []serde.Message{inner, inner.Forward(), inner.Unpack(), &fixture.OldPage{Next: inner.Forward()}} {
				wantRefusal(t, m)
			}
			if known := marshal(t, inner.UnpackKnown()); bytes.Contains(known, []byte("new")) {
				t.Errorf("UnpackKnown kept what is newer: %q", known)
			}
		})
	}
}

func TestWholeMessagesInVectorsAndUnionsKeepWhatIsNewer(t *testing.T) {
	line := &fixture.NewLine{Text: "t", Note: "new"}
	view := verify(t, fixture.VerifyOldLine, marshal(t, line))
	for _, old := range []*fixture.OldLine{view.Forward(), view.Unpack()} {
		wantPage(t, &fixture.OldPage{Lines: []*fixture.OldLine{old}, Mark: old, Marks: []fixture.OldMark{old}},
			&fixture.NewPage{Lines: []*fixture.NewLine{line}, Mark: line, Marks: []fixture.NewMark{line}})
	}
}

func TestWhatIsNewerCanBeCleared(t *testing.T) {
	word := fixture.NewMarkAsWord("new")
	view := asOld(t, &fixture.NewPage{Mark: word})
	for _, m := range []*fixture.OldPage{view.Forward(), view.Unpack()} {
		m.Mark = nil
		wantPage(t, m, &fixture.NewPage{})
	}
	wantRefusal(t, &fixture.OldPage{Mark: view.Mark().Unpack()})

	// To the older schema, these look the same before and after.
	view = asOld(t, &fixture.NewPage{Line: &fixture.NewLine{Note: "new"}})
	for _, m := range []*fixture.OldPage{view.Forward(), view.Unpack()} {
		m.Line = &fixture.OldLine{}
		wantPage(t, m, &fixture.NewPage{Line: &fixture.NewLine{}})
	}
	m := asOld(t, &fixture.NewPage{Lines: []*fixture.NewLine{{Note: "a"}, {Note: "b"}}}).Forward()
	slices.Reverse(m.Lines)
	wantRefusal(t, m)
	m = asOld(t, &fixture.NewPage{Marks: []fixture.NewMark{word, fixture.NewMarkAsWord("other")}}).Forward()
	m.Marks[0] = m.Marks[1]
	wantRefusal(t, m)
}

func TestEditsKeepNewEnumValuesAndIgnoreDeprecatedFields(t *testing.T) {
	view := asOld(t, &fixture.NewPage{Secret: []byte{1}, Tone: fixture.NewToneLoud, Line: &fixture.NewLine{Spare: 1}})
	for _, m := range []*fixture.OldPage{view.Forward(), view.Unpack()} {
		m.Secret = nil
		wantPage(t, m, &fixture.NewPage{Tone: fixture.NewToneLoud, Line: &fixture.NewLine{}})
	}
}

func TestUnpackedCopyOfANewerMessageIsItsOwn(t *testing.T) {
	view := asOld(t, &fixture.NewPage{Secret: []byte{1}, Title: "new"})
	m := view.Unpack()
	clear(m.Secret)
	if view.Secret()[0] != 1 {
		t.Error("Unpack shares memory with the message")
	}
	wantRefusal(t, m)

	m = view.Forward()
	clear(m.Secret)
	wantPage(t, m, &fixture.NewPage{Secret: []byte{0}, Title: "new"})
}

func TestPayloadChangedInPlaceIsWhatIsSent(t *testing.T) {
	block, head, payload := splitBlock(t)
	whole := serde.Table(verify(t, testsvc.VerifyBlock, slices.Concat(head, payload)))
	moved, _ := moveBlockData(whole, make([]byte, 600))
	split, _ := testsvc.TypeOfBlock.VerifyInParts(inTwo(head, slices.Clone(payload)))
	// Another builder may put the payload before other fields.
	padded, _ := moveBlockData(serde.Table(verify(t, testsvc.VerifyBlock, slices.Concat(head, payload, make([]byte, 8)))), make([]byte, 600))
	clear(block.Data)
	for _, table := range []serde.Table{moved, split, padded} {
		view := testsvc.BlockView(table)
		clear(view.Data())
		for _, got := range []testsvc.BlockView{
			verify(t, testsvc.VerifyBlock, marshal(t, view)),
			verify(t, testsvc.VerifyBlock, marshal(t, view.Forward())),
			verify(t, testsvc.VerifyBlock, marshal(t, &testsvc.Block{Inner: view.Forward()})).Inner(),
		} {
			if !reflect.DeepEqual(got.Unpack(), block) {
				t.Errorf("the payload starts with %v", got.Data()[:4])
			}
		}
		m := view.Forward()
		m.Data = nil
		if verify(t, testsvc.VerifyBlock, marshal(t, m)).HasData() {
			t.Error("the cleared payload was sent")
		}
	}
}

func TestWideAlignmentSurvivesForwarding(t *testing.T) {
	frame := &fixture.Frame{Row: []byte("row!"), Page: []float32{-1.25}, Names: []string{"n"}}
	whole := verify(t, fixture.VerifyFrame, marshal(t, frame))
	inner := verify(t, fixture.VerifyFrame, marshal(t, &fixture.Frame{Next: frame})).Next()
	for i, m := range []serde.Message{frame, inner, &fixture.Frame{Next: whole.Forward()}} {
		buf := marshal(t, m)
		row, page := bytes.Index(buf, frame.Row), bytes.Index(buf, []byte{0, 0, 0xa0, 0xbf})
		if row%64 != 0 || page%4096 != 0 {
			t.Errorf("way %d puts the vectors at %d and %d", i, row, page)
		}
	}
}

func TestCodeOfTheFirstReleaseStillWorks(t *testing.T) {
	page := &release1.Page{Secret: []byte{1}, Line: &release1.Line{Text: "t"}}
	view := verify(t, release1.VerifyPage, marshal(t, page))
	for _, m := range []serde.Message{view, view.Forward(), view.Unpack(), &release1.Page{Secret: view.Secret(), Line: view.Line().Forward()}} {
		if got := verify(t, release1.VerifyPage, marshal(t, m)); !reflect.DeepEqual(got.Unpack(), page) {
			t.Errorf("%T gives %v", m, got)
		}
	}
	edited := view.Forward()
	edited.Secret = []byte{2}
	_, err := serde.Marshal(edited)
	wantError(t, err, "use Unpack")

	newer := &fixture.NewPage{Line: &fixture.NewLine{Text: "\xff", Note: "new"}}
	view = verify(t, release1.VerifyPage, marshal(t, newer))
	wantPage(t, view.Forward(), newer)
	wantRefusal(t, view.Line())
	if text, err := json.Marshal(view); err == nil {
		t.Errorf("a string that is not UTF-8 became %s", text)
	}
}
