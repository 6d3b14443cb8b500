package group

import (
	"bytes"
	"errors"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// protected returns a call as the holder of these keys would put it on a feed.
func protected(t *testing.T, number uint64, body string, key []byte, ownKeys ...[]byte) []byte {
	guard, err := newGuard(key, ownKeys...)
	if err != nil {
		t.Fatal(err)
	}
	call := mem.Get(prefixSize + len(body) + crcSize)
	defer call.Release()
	prefix{number: number, body: len(body)}.put(call.Bytes())
	copy(call.Bytes()[prefixSize:], body)
	written := guard.protect(call)
	defer written.Release()
	return bytes.Clone(written.Bytes())
}

// Member 0 has the feed's key and its own, and has seen the sender's call.
func TestAMemberCannotForgeACall(t *testing.T) {
	key, forgerKey, victimKey := newKey(), newKey(), newKey()
	genuine := protected(t, 1, "pay alice", key, forgerKey, victimKey)
	forged := protected(t, 1, "pay carol", key, forgerKey, forgerKey)
	last := len(genuine) - tagSize
	renumbered := protected(t, 2, "pay alice", key, forgerKey, forgerKey)
	for name, c := range map[string]struct {
		stream []byte
		want   error
	}{
		"the sender's":          {genuine, nil},
		"with the forger's tag": {forged, errForged},
		"with the sender's tag": {append(forged[:last:last], genuine[last:]...), errForged},
		"under another number":  {append(renumbered[:last:last], genuine[last:]...), errForged},
	} {
		t.Run(name, func(t *testing.T) {
			guard, err := newReceiverGuard(&note{Key: key, OwnKey: victimKey, Index: 1, Tags: 2})
			if err != nil {
				t.Fatal(err)
			}
			var got string
			a := assembler{guard: guard, admit: func(prefix) error { return nil }, deliver: func(a arrival) { got = string(a.Body) }}
			if err := a.take(c.stream); !errors.Is(err, c.want) || (got == "pay alice") != (c.want == nil) || got == "pay carol" {
				t.Errorf("the member took %q, with the error %v", got, err)
			}
		})
	}
}
