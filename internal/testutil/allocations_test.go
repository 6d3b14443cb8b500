package testutil

import "testing"

var kept []byte

func TestAllocationsCountWhatEveryCallMakesAndNothingElse(t *testing.T) {
	if n := Allocations(0, 10, func() { kept = make([]byte, 64) }); n != 1 {
		t.Errorf("a call that always allocates is said to do so %v times", n)
	}
	calls := 0
	if n := Allocations(0, 10, func() {
		calls++
		for i := 0; calls == 5 && i < 100; i++ {
			kept = make([]byte, 64)
		}
	}); n != 0 {
		t.Errorf("one late burst counts as %v allocations a call", n)
	}
}
