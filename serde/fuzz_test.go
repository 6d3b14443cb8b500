package serde_test

import (
	"encoding/json"
	"testing"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
	"github.com/verbatim-rpc/verbatim/test/flatctest"
)

// exercise uses a buffer in every way, as each type that it verifies as. Unpack
// calls the accessor of every field.
func exercise(t *testing.T, buf []byte) (valid bool) {
	var messages []serde.Message
	if v, err := fixture.VerifyAll(buf); err == nil {
		v.Doubles().Slice()
		nested, _ := v.Payload().Node()
		messages = append(messages, printed(t, v), v.Unpack(), v.Forward(), v.Put(), nested)
		verify(t, fixture.VerifyAll, marshal(t, v.UnpackKnown()))
	}
	if v, err := fixture.VerifyExtra(buf); err == nil {
		v.EntriesByKey("b")
		v.RanksByKey(7)
		v.RangesByKey(1)
		v.RegionsByKey(fixture.Range{})
		v.PartsType().Slice()
		messages = append(messages, printed(t, v), v.Unpack(), v.Forward(), v.Next(), v.InnerNestedRoot(), v.InnerNestedRoot().Unpack())
		verify(t, fixture.VerifyExtra, marshal(t, v.UnpackKnown()))
	}
	if v, err := fixture.VerifyWides(buf); err == nil {
		messages = append(messages, printed(t, v), v.Unpack())
	}
	if table, _, err := fixture.TypeOfExtra.VerifySizePrefixed(buf); err == nil {
		messages = append(messages, printed(t, fixture.ExtraView(table)))
	}
	for _, m := range messages {
		// Damage can look like a field or a member of a newer schema.
		if buf, err := serde.Marshal(m); err != nil {
			wantError(t, err, newerSchema)
		} else {
			verify(t, m.VerbatimType().Verify, buf)
		}
	}
	return len(messages) > 0
}

func printed[V interface {
	serde.View
	serde.Message
}](t *testing.T, v V) V {
	typ := v.VerbatimType()
	if _, err := typ.CheckJSON(serde.Table(v)); err != nil {
		return v
	}
	for _, text := range [][]byte{typ.AppendJSON(nil, serde.Table(v)), flatctest.Print(t, typ, serde.Table(v))} {
		if !json.Valid(text) {
			t.Fatalf("printed invalid JSON: %s", text)
		}
	}
	return v
}

func corpus(t failer) [][]byte {
	tree := &fixture.Node{Left: chain(2), Children: []*fixture.Node{{Labels: []string{"l"}}}, Payload: &fixture.Put{Key: "k"}}
	prefixed, err := serde.MarshalSizePrefixed(&fixture.Extra{Part: &fixture.Range{}})
	if err != nil {
		t.Fatalf("MarshalSizePrefixed: %v", err)
	}
	return [][]byte{
		marshal(t, sample()), marshal(t, &fixture.All{Payload: tree}), marshal(t, &fixture.Extra{Next: extra(t)}), marshal(t, wides()), prefixed,
	}
}

func TestDamagedMessagesNeverPanic(t *testing.T) {
	valid, invalid := 0, 0
	try := func(buf []byte) {
		if exercise(t, buf) {
			valid++
		} else {
			invalid++
		}
	}
	for _, buf := range corpus(t) {
		for i, old := range buf {
			try(buf[:i:i])
			for _, b := range []byte{0, 2, old + 1, old + 4, old - 4, old ^ 0x80, 0xff} {
				damaged := shifted(buf, i%8)
				damaged[i] = b
				try(damaged)
			}
		}
	}
	if valid == 0 || invalid == 0 {
		t.Errorf("%d verified and %d did not; the test needs both", valid, invalid)
	}
}

func FuzzVerify(f *testing.F) {
	for _, buf := range corpus(f) {
		f.Add(buf)
	}
	f.Add(marshal(f, extra(f)))
	f.Fuzz(func(t *testing.T, buf []byte) { exercise(t, shifted(buf, len(buf)%8)) })
}
