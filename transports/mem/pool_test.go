package mem

import (
	"bytes"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestClassesFitClosely(t *testing.T) {
	sizes := make(map[int]int)
	for shift := range maxClassShift + 1 {
		for eighths := range 8 {
			for n := 1<<shift + 1<<shift/8*eighths - 1; n <= min(1<<shift+1<<shift/8*eighths+1, 1<<maxClassShift); n++ {
				class, size := classOf(n)
				if again, _ := classOf(size); again != class || class >= len(classes) || size < n || size > max(256, n+n/4) {
					t.Fatalf("%d bytes have class %d, of size %d, which has class %d", n, class, size, again)
				}
				if other, seen := sizes[class]; seen && other != size {
					t.Fatalf("class %d has sizes %d and %d", class, other, size)
				}
				sizes[class] = size
			}
		}
	}
}

func TestLastReleaseReturnsTheBuffer(t *testing.T) {
	for _, n := range []int{0, 1, 257, PageSize, 1<<20 + 1} {
		before := Held()
		b := Get(n)
		if len(b.Bytes()) != n || b.Shared() {
			t.Fatalf("asked for %d bytes, got %d, shared %v", n, len(b.Bytes()), b.Shared())
		}
		b.Retain()
		if !b.Shared() {
			t.Error("a retained buffer is not shared")
		}
		b.Release()
		if Held()-before < int64(max(n, 1)) {
			t.Errorf("%d bytes are held with a reference left to %d", Held()-before, n)
		}
		b.Release()
		if Held() != before {
			t.Errorf("%d bytes are still held", Held()-before)
		}
	}
}

func TestMisusePanics(t *testing.T) {
	for name, misuse := range map[string]func(*Buffer){"Release": (*Buffer).Release, "Retain": (*Buffer).Retain} {
		t.Run(name, func(t *testing.T) {
			b := newTestArena(t, PageSize).Get(1, 0)
			b.Release()
			defer func() {
				if recover() == nil {
					t.Error("no panic after the last release")
				}
			}()
			misuse(b)
		})
	}
}

func TestReleasePoisonsUnderRace(t *testing.T) {
	const n = 1001
	want := bytes.Repeat([]byte{1}, n)
	for _, b := range []*Buffer{Get(n), newTestArena(t, PageSize).Get(n, 0)} {
		view := b.Bytes()
		copy(view, want)
		b.Retain()
		b.Release()
		if !bytes.Equal(view, want) {
			t.Error("a buffer changed while it was held")
		}
		b.Release()
		if poisoned := bytes.Count(view, []byte{heap.PoisonByte}); heap.Poisons && poisoned != n || !heap.Poisons && poisoned != 0 {
			t.Errorf("%d of %d bytes are poisoned, and Poisons is %v", poisoned, n, heap.Poisons)
		}
	}
}

func TestReuseAllocatesNothing(t *testing.T) {
	if heap.Poisons {
		t.Skip("under the race detector, sync.Pool drops items")
	}
	arena := newTestArena(t, 1<<20)
	allocs := testutil.Allocations(0, 100, func() {
		Get(5000).Release()
		arena.Get(5000, 0).Release()
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
