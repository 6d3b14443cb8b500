package sim

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMinHeapAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h minHeap[float64]
	var want, got []float64
	for i := range 1000 {
		key := float64(random.IntN(300))
		want = append(want, key)
		if i < 500 {
			h = append(h, keyed[float64]{key, key})
			h.arrange()
		} else {
			h.add(key, key)
		}
	}
	for len(h) > 0 {
		got = append(got, h.take())
	}
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Error("entries came out of order")
	}
}
