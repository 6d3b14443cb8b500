package serde_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

func TestZeroViewGivesDefaults(t *testing.T) {
	want := &fixture.All{Flag: true, I8: -3, U64: math.MaxUint64, F32: 1.5, Level: fixture.LevelHigh}
	var zero fixture.AllView
	if got := zero.Unpack(); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(fixture.NewAll(), want) {
		t.Errorf("Unpack gives %+v, NewAll %+v", got, fixture.NewAll())
	}
	if zero.Put().Key() != "" || zero.Point() != (fixture.Point{}) || zero.Puts().Len() != 0 || zero.PayloadType() != fixture.PayloadNONE {
		t.Error("an absent field is not zero")
	}
}

func TestViewsReadInPlace(t *testing.T) {
	buf := marshal(t, sample())
	view := verify(t, fixture.VerifyAll, buf)
	data, nameBytes, doubles := view.Data(), view.NameBytes(), view.Doubles().Slice()
	name, unpacked := view.Name(), view.Unpack()
	if cap(data) != len(data) {
		t.Error("appending to a field would overwrite the message")
	}
	clear(buf)
	if data[0] != 0 || nameBytes[0] != 0 || doubles[0] != 0 {
		t.Error("Data, NameBytes or Slice made a copy")
	}
	if name != sample().Name || !reflect.DeepEqual(unpacked, sample()) {
		t.Error("Name or Unpack shares memory with the message")
	}
}

func TestReadingDoesNotAllocate(t *testing.T) {
	buf, sum := marshal(t, sample()), 0
	n := testutil.Allocations(0, 10, func() {
		v := verify(t, fixture.VerifyAll, buf)
		again, _ := v.Payload().Again()
		sum = len(v.NameBytes()) + int(v.Box().Id[0]) + int(again.Version()) + len(v.Names().BytesAt(1)) + int(v.Levels().At(1))
		sum += len(v.Puts().At(0).KeyBytes())
	})
	if n != 0 || sum != 18 {
		t.Errorf("%v allocations and sum %d, want 0 and 18", n, sum)
	}
}

func TestIterators(t *testing.T) {
	want := sample()
	v := verify(t, fixture.VerifyAll, marshal(t, want))
	if !maps.Equal(maps.Collect(v.Doubles().All()), maps.Collect(slices.All(want.Doubles))) ||
		!maps.Equal(maps.Collect(v.Flags().All()), maps.Collect(slices.All(want.Flags))) ||
		!maps.Equal(maps.Collect(v.Names().All()), maps.Collect(slices.All(want.Names))) {
		t.Error("All does not yield the elements")
	}
	for i, put := range v.Puts().All() {
		if i != 0 || put.Key() != "x" {
			t.Errorf("element %d is %v", i, put)
		}
		break // the runtime panics if the iterator goes on
	}
}

func TestIndexOutOfRangePanics(t *testing.T) {
	v := verify(t, fixture.VerifyAll, marshal(t, sample()))
	for name, read := range map[string]func(){
		"numbers": func() { v.Doubles().At(2) },
		"strings": func() { v.Names().At(-1) },
		"structs": func() { v.Boxes().At(1) },
		"tables":  func() { v.Puts().At(2) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("read beyond the vector")
				}
			}()
			read()
		})
	}
}

func TestJSON(t *testing.T) {
	const want = `{"flag":false,"i8":-8,"u8":8,"i16":-16,"u16":16,"i32":-32,"u32":32,"i64":-64,` +
		`"u64":9223372036854775808,"f32":0.25,"f64":1e+100,"level":"Low","mode":"Read Exec","maybe":0,` +
		`"name":"é\"\n","point":{"tag":-1,"x":0.5,"on":true},` +
		`"box":{"level":"Low","corners":[{"tag":1,"x":2,"on":true},{"tag":0,"x":-4,"on":false}],"id":[7,8,9]},` +
		`"put":{"key":"k","version":2},"payload_type":"Again","payload":{"sync":true},"data":[1,255],` +
		`"flags":[true,false],"doubles":[1,-2.5],"levels":["High",5],"names":["","b"],` +
		`"boxes":[{"level":"Mid","corners":[{"tag":0,"x":0,"on":false},{"tag":0,"x":0,"on":false}],"id":[0,0,0]}],` +
		`"puts":[{"key":"x"},{}]}`
	view := verify(t, fixture.VerifyAll, marshal(t, sample()))
	if got := fmt.Sprint(view); got != want {
		t.Errorf("printed %s\nwant    %s", got, want)
	}
	if got, err := json.Marshal(view); string(got) != want {
		t.Errorf("json.Marshal gives %s, %v", got, err)
	}

	odd := fixture.NewAll()
	odd.Name, odd.Mode, odd.Doubles = "\x00\xff\ufffd", 5, []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
	view = verify(t, fixture.VerifyAll, marshal(t, odd))
	if got, want := view.String(), `{"mode":5,"name":"\u0000\xFF`+"\ufffd"+`","doubles":["nan","inf","-inf"]}`; got != want {
		t.Errorf("printed %s, want %s", got, want)
	}
	_, err := json.Marshal(view)
	wantError(t, err, "field name of fixture.All: a string is not UTF-8")
}

func TestEnumString(t *testing.T) {
	got := fmt.Sprint(fixture.LevelLow, fixture.Level(-7), fixture.ModeRead|fixture.ModeWrite, fixture.Mode(0), fixture.PayloadAgain)
	if want := "Low Level(-7) Read Write Mode(0) Again"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWholeViewIsSentAsItIs(t *testing.T) {
	buf := marshal(t, &fixture.Put{Key: "k", Version: 7})
	view := verify(t, fixture.VerifyOldPut, buf)
	for _, m := range []fixture.OldPutOrView{view, view.Forward()} {
		var b serde.Builder
		if s := build(t, &b, m); len(s) != 1 || !refersTo(s, buf) || !b.Refers() {
			t.Errorf("%T was encoded again", m)
		}
	}
}

func TestWholeViewAsFieldKeepsUnknownFields(t *testing.T) {
	for _, size := range []int{1, 600} {
		want := &fixture.Put{Key: "k", Value: make([]byte, size), Version: 7}
		buf := marshal(t, want)
		segments := build(t, new(serde.Builder), &fixture.Envelope{Old: verify(t, fixture.VerifyOldPut, buf).Forward()})
		if refersTo(segments, buf) != (size >= 512) {
			t.Errorf("a value of %d bytes: by reference is %v", size, refersTo(segments, buf))
		}
		newEnvelope := &serde.Type{Fields: []serde.Field{{Kind: serde.KindTable, Table: fixture.TypeOfPut}}}
		got := fixture.PutView(verify(t, newEnvelope.Verify, bytes.Join(segments, nil)).Table(0)).Unpack()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestNestedViewLeavesItsParentBehind(t *testing.T) {
	parent := &fixture.All{Name: "secret", Put: &fixture.Put{Key: "k", Value: make([]byte, 512)}, Names: []string{"secret"}}
	put := verify(t, fixture.VerifyAll, marshal(t, parent)).Put()
	segments := build(t, new(serde.Builder), put)
	if bytes.Contains(bytes.Join(segments, nil), []byte("secret")) {
		t.Error("the parent's other fields were sent")
	}
	if !refersTo(segments, put.Value()) {
		t.Error("the large field was copied")
	}
}

func TestForwardingPreservesValues(t *testing.T) {
	// Wrapping an All lets a view of one be nested.
	wrapper := &serde.Type{Fields: []serde.Field{{Kind: serde.KindTable, Table: fixture.TypeOfAll}}}
	wrap := func(t *rapid.T, m serde.Message) fixture.AllView {
		return fixture.AllView(verify(t, wrapper.Verify, marshal(t, wrapped{wrapper, m})).Table(0))
	}
	rapid.Check(t, func(t *rapid.T) {
		want := anyAll.Draw(t, "message")
		whole, nested := verify(t, fixture.VerifyAll, marshal(t, want)), wrap(t, want)
		got := []fixture.AllView{
			wrap(t, whole.Forward()),
			wrap(t, nested.Forward()),
			verify(t, fixture.VerifyAll, marshal(t, nested)),
		}
		if i := slices.IndexFunc(got, func(v fixture.AllView) bool { return !reflect.DeepEqual(v.Unpack(), want) }); i >= 0 {
			t.Fatalf("way %d gives %v", i, got[i])
		}
	})
}

// wrapped is a table whose only field is another table.
type wrapped struct {
	typ   *serde.Type
	inner serde.Message
}

func (m wrapped) VerbatimType() *serde.Type { return m.typ }

func (m wrapped) VerbatimWrite(b *serde.Builder) serde.Offset {
	var w serde.TableWriter
	if !w.Begin(b, m.typ, 1, 4, 4) {
		return 0
	}
	w.Reserve(0)
	w.Seal()
	w.Link(0, m.inner.VerbatimWrite(b))
	return w.End()
}
