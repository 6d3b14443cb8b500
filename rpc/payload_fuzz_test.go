package rpc

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

// FuzzPayloadHeads takes any head for that of a message whose payloads are its body. Its parts must
// be few, must cover the body exactly and in order, and must add no more than the head has.
func FuzzPayloadHeads(f *testing.F) {
	part := func(before string, size uint64) []byte { return binary.AppendUvarint(appendString(nil, before), size) }
	f.Add([]byte("one part"), []byte("data"))
	f.Add(slices.Concat([]byte(severalParts), part("table", 3), part("", 0), part("size", 1)), []byte("data"))
	f.Add(slices.Concat([]byte(severalParts), part("a", 1<<64-1), part("b", 5)), []byte("data"))
	f.Add(slices.Concat([]byte(severalParts), bytes.Repeat(part("", 0), maxParts+1)), []byte{})
	f.Fuzz(func(t *testing.T, head, body []byte) {
		r := received{head: head, body: body}
		parts := r.parts(nil)
		var data, want []byte
		for _, p := range parts {
			data, want = append(data, p.Data...), slices.Concat(want, p.Before, p.Data)
		}
		whole := make([]byte, r.join(nil))
		r.join(whole)
		if len(parts) > maxParts || !bytes.Equal(data, body) || !bytes.Equal(whole, want) || len(whole) > len(head)+len(body) {
			t.Errorf("its parts are %v, and the whole is %x", parts, whole)
		}
	})
}
