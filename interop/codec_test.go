package interop_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/mem"

	"github.com/verbatim-rpc/verbatim/interop"
	stock "github.com/verbatim-rpc/verbatim/interop/testdata/testsvc"
)

func TestCodecCopiesSegmentBySegment(t *testing.T) {
	data := must(interop.Codec{}.Marshal(&note{Id: 7, Data: blob}))
	if !slices.ContainsFunc(data, func(b mem.Buffer) bool { return b.Len() == len(blob) && &b.ReadOnlyData()[0] != &blob[0] }) {
		t.Error("the large field has no copy of its own")
	}
	var own view
	var theirs stock.Note
	check(t, interop.Codec{}.Unmarshal(data, &own))
	check(t, interop.Codec{}.Unmarshal(data, &theirs))
	data.Free()
	if own.Id() != 7 || theirs.Id() != 7 || !bytes.Equal(own.Data(), blob) || !bytes.Equal(theirs.DataBytes(), blob) {
		t.Error("the message changed")
	}
}

func TestCodecRefuses(t *testing.T) {
	whole := stockNote(1, blob).FinishedBytes()
	for _, c := range []struct {
		body []byte
		into any
		want string
	}{
		{whole[:100], new(view), "invalid testsvc.Note"},
		{whole[:14], new(stock.Note), "invalid FlatBuffer"},
		{nil, new(stock.Note), "too few"},
		{whole, new(note), "pointer to its view"},
		{whole, view{}, "pointer to its view"},
		{whole, new(int), "*int"},
	} {
		if err := (interop.Codec{}).Unmarshal(mem.BufferSlice{mem.SliceBuffer(c.body)}, c.into); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d bytes into %T gave %v, want %q", len(c.body), c.into, err, c.want)
		}
	}
	for _, b := range []*flatbuffers.Builder{nil, flatbuffers.NewBuilder(0)} {
		if _, err := (interop.Codec{}).Marshal(b); err == nil {
			t.Error("a builder with no message was sent")
		}
	}
}
