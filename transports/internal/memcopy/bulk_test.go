package memcopy

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBulkIsCopy(t *testing.T) {
	src := make([]byte, 40<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src) // it never fails
	for _, size := range []int{0, 1, 8<<10 - 1, 8 << 10, 33<<10 + 5} {
		got, want := make([]byte, len(src)), make([]byte, len(src))
		if Bulk(got[3:][:size], src[1:]) != copy(want[3:][:size], src[1:]) || !bytes.Equal(got, want) {
			t.Errorf("a copy of %d bytes differs", size)
		}
	}
}
