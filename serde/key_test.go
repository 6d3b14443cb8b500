package serde_test

import (
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/serde"
)

func TestBoolKeysSortFalseFirst(t *testing.T) {
	keys := []bool{true, false, true, false}
	if got := serde.Sorted(keys, serde.CompareBools); !slices.Equal(got, []bool{false, false, true, true}) || !keys[0] {
		t.Errorf("sorting gave %v, and left %v", got, keys)
	}
	if serde.CompareBools(true, true) != 0 {
		t.Error("a key does not equal itself, so no search finds it")
	}
}
