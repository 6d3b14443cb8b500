package heap

import (
	"slices"
	"testing"
	"unsafe"
)

func TestLinesListAStructAndWhatItPointsTo(t *testing.T) {
	type large [1 << 12]byte
	s := &struct {
		inner       struct{ pointer, none *large }
		boxed, zero any
		short, long []byte
		array       large
		last        int
	}{boxed: new(large), short: PageAligned(shortSlice), long: PageAligned(shortSlice + 1)}
	s.inner.pointer = new(large)
	kept = s

	var lines Lines
	lines.Add(s)
	for name, test := range map[string]struct {
		p      unsafe.Pointer
		listed bool
	}{
		"the last field":           {unsafe.Pointer(&s.last), true},
		"a pointer's target":       {unsafe.Pointer(s.inner.pointer), true},
		"an interface's target":    {unsafe.Pointer(s.boxed.(*large)), true},
		"the end of a short slice": {unsafe.Pointer(&s.short[shortSlice-1]), true},
		"a long slice":             {unsafe.Pointer(&s.long[0]), false},
		"the middle of an array":   {unsafe.Pointer(&s.array[len(s.array)/2]), false},
		"nil":                      {nil, false},
	} {
		if slices.Contains(lines, uintptr(test.p)&^(cacheLine-1)) != test.listed {
			t.Errorf("%s: want listed to be %v", name, test.listed)
		}
	}

	// None of these may fault.
	append(lines, cacheLine).Prefetch()
	Lines(nil).Prefetch()
	Prefetch[large](nil)
	PrefetchAll[large](nil)
}

// kept holds a value on the heap, where it does not move as a stack can.
var kept any
