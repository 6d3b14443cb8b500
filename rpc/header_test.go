package rpc

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

func fullHeader(t testing.TB) header {
	s, err := status.New(codes.Aborted, "why").WithDetails(&errdetails.ErrorInfo{Reason: "r"})
	if err != nil {
		t.Fatal(err)
	}
	return header{
		hasBody: true, method: []byte("/a.B/C"), timeout: time.Second,
		metadata: metadata.Pairs("k", "1", "k", "\x00"), trailer: metadata.Pairs("t", ""), status: s,
	}
}

func (h header) encoded() []byte {
	h.headPieces, h.headSize = [][]byte{h.head}, len(h.head)
	return h.append(nil, string(h.method))
}

func (h header) equal(o header) bool {
	return h.hasBody == o.hasBody && h.refused == o.refused && bytes.Equal(h.head, o.head) &&
		bytes.Equal(h.method, o.method) && h.timeout == o.timeout &&
		reflect.DeepEqual(metadata.Join(h.metadata), metadata.Join(o.metadata)) &&
		reflect.DeepEqual(metadata.Join(h.trailer), metadata.Join(o.trailer)) &&
		proto.Equal(h.status.Proto(), o.status.Proto())
}

func TestHeaderBytes(t *testing.T) {
	h := header{
		hasBody: true, method: []byte("/m"), timeout: 300,
		metadata: metadata.MD{"K": {"v"}}, trailer: metadata.MD{"t": {""}}, status: status.New(codes.NotFound, "no"),
	}
	const want = "\x3f" + "\x02/m" + "\xac\x02" + "\x01\x01k\x01v" + "\x01\x01t\x00" + "\x05\x02no\x00"
	if got := h.encoded(); string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHeaderIsParsedWholeOrNotAtAll(t *testing.T) {
	want := fullHeader(t)
	b := want.encoded()
	var got header
	if err := got.parse(append(b, "\x7f\x17a later release's field"...), 1<<10); err != nil || !got.equal(want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for n := 1; n < len(b); n++ { // the empty header is that of a plain body
		if new(header).parse(b[:n], 1<<10) == nil {
			t.Errorf("the first %d of %d bytes were accepted", n, len(b))
		}
	}
}

// Whatever is accepted can be encoded, and that encoding reads back the same.
func FuzzHeader(f *testing.F) {
	f.Add(fullHeader(f).encoded())
	f.Add([]byte{flagBody})
	f.Add([]byte("\x01\x01\x04head\x7f\x01?"))
	f.Add([]byte("\x08\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Add([]byte("\x04\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add([]byte("\x20\x80\x80\x80\x80\x10\x00\x00"))
	f.Add([]byte("\x08\x02\x01K\x01a\x01k\x01b"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second header
		if first.parse(b, 1<<20) != nil {
			return
		}
		if first.timeout < 0 || first.status != nil && first.status.Err() == nil {
			t.Fatalf("accepted %+v", first)
		}
		if err := second.parse(first.encoded(), 1<<20); err != nil || !second.equal(first) {
			t.Fatalf("%+v became %+v, %v", first, second, err)
		}
	})
}
