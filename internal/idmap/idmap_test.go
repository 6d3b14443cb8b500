package idmap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestMapMatchesBuiltin(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 0))
		// Large strides make every key collide, and wrap around.
		stride, keys := []uint64{1, 2, 1024, 1<<63 + 7}[seed%4], 1<<(1+seed/2)
		var m Map[uint64, int]
		model := make(map[uint64]*int)
		for step := range 5000 {
			key := uint64(random.IntN(keys)) * stride
			if m.Get(key) != model[key] {
				t.Fatalf("seed %d: Get(%d) is %v, want %v", seed, key, m.Get(key), model[key])
			}
			if model[key] == nil && random.IntN(4) > 0 {
				model[key] = &step
				m.Put(key, &step)
			} else if got := m.Take(key); got != model[key] {
				t.Fatalf("seed %d: Take(%d) is %v, want %v", seed, key, got, model[key])
			} else {
				delete(model, key)
			}
			if m.Len() != len(model) {
				t.Fatalf("seed %d: length %d, want %d", seed, m.Len(), len(model))
			}
		}
		if want := slices.Sorted(maps.Keys(model)); !slices.Equal(m.Keys(), want) {
			t.Fatalf("seed %d: keys %v, want %v", seed, m.Keys(), want)
		}
	}
}

func TestKeysInSequenceAllocateNothing(t *testing.T) {
	const live = 64
	var m Map[uint32, int]
	value, next := new(int), uint32(1)
	m.Put(0, value) // it outlives the others
	allocs := testutil.Allocations(0, 10, func() {
		for range 2 * maxSlots {
			m.Put(next, value)
			if next > live {
				m.Take(next - live)
			}
			next++
		}
	})
	if allocs != 0 || m.Len() != live+1 || m.Get(0) != value {
		t.Errorf("%v allocations, %d entries", allocs, m.Len())
	}
}
