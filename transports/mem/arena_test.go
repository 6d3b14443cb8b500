package mem

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"unsafe"
)

// A testRegion models its memory as one flag a page.
type testRegion struct {
	key    uint32
	data   []byte
	used   []bool
	closed int
}

func (r *testRegion) Key() uint32  { return r.key }
func (r *testRegion) Close() error { r.closed++; return nil }

// fits reports whether an aligned run of this many pages is free.
func (r *testRegion) fits(pages int) bool {
	for run := range slices.Chunk(r.used, pages) {
		if len(run) == pages && !slices.Contains(run, true) {
			return true
		}
	}
	return false
}

type testArena struct {
	*Arena
	model []*testRegion
}

func newTestArena(t *testing.T, sizes ...int) *testArena {
	a := new(testArena)
	a.Arena = NewArena(func(b []byte) (Region, error) {
		r := &testRegion{key: uint32(len(a.model)), data: b, used: make([]bool, len(b)/PageSize)}
		a.model = append(a.model, r)
		return r, nil
	})
	for _, size := range sizes {
		if err := a.Grow(size); err != nil {
			t.Fatal(err)
		}
	}
	return a
}

func address(b []byte) int { return int(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func pagesFor(n int) int {
	pages := 1
	for pages*PageSize < n {
		pages *= 2
	}
	return pages
}

// flags returns the model of a buffer's pages.
func (a *testArena) flags(b *Buffer) []bool {
	key, _ := b.Key(a.Arena)
	r := a.model[key]
	return r.used[(address(b.Bytes())-address(r.data))/PageSize:][:pagesFor(len(b.Bytes()))]
}

func TestArenaMatchesModel(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		a := newTestArena(t, 33*PageSize, 16*PageSize, 1)
		const size = (64 + 16 + 1) * PageSize
		var buffers []*Buffer
		held := 0
		for range 1000 {
			if i := random.IntN(len(buffers) + 8); i < len(buffers) {
				flags := a.flags(buffers[i])
				clear(flags)
				held -= len(flags) * PageSize
				buffers[i].Release()
				buffers = slices.Delete(buffers, i, i+1)
				continue
			}
			n, reserve := 1+random.IntN(PageSize<<random.IntN(8)), random.IntN(2)*random.IntN(size)
			pages := pagesFor(n)
			want := held+pages*PageSize+reserve <= size && slices.ContainsFunc(a.model, func(r *testRegion) bool { return r.fits(pages) })
			b := a.Get(n, reserve)
			if b != nil != want {
				t.Fatalf("seed %d: Get(%d, %d) gave %v with %d bytes held", seed, n, reserve, b, held)
			}
			if b != nil {
				flags := a.flags(b)
				if data := b.Bytes(); len(data) != n || cap(data) != n || address(data)%PageSize != 0 || slices.Contains(flags, true) {
					t.Fatalf("seed %d: the buffer for %d bytes has %d at %#x, over the pages %v", seed, n, cap(data), address(data), flags)
				}
				copy(flags, slices.Repeat([]bool{true}, pages))
				buffers, held = append(buffers, b), held+pages*PageSize
			}
			if gotSize, gotHeld := a.Usage(); gotSize != size || gotHeld != held {
				t.Fatalf("seed %d: %d of %d bytes are held, want %d of %d", seed, gotHeld, gotSize, held, size)
			}
		}
	}
}

func TestKeyIsOnlyForItsArena(t *testing.T) {
	a, other := newTestArena(t, 1), newTestArena(t, 1)
	heap := Get(1)
	defer heap.Release()
	for i, b := range []*Buffer{a.Get(1, 0), other.Get(1, 0), heap} {
		if _, ok := b.Key(a.Arena); ok != (i == 0) {
			t.Errorf("buffer %d has a key: %v", i, ok)
		}
	}
}

func TestArenaClose(t *testing.T) {
	a := newTestArena(t, 2*PageSize)
	b := a.Get(1, 0)
	if err := errors.Join(a.Close(), a.Close()); err != nil {
		t.Fatal(err)
	}
	if a.Grow(1) == nil || a.Get(1, 0) != nil {
		t.Error("a closed arena is still of use")
	}
	b.Release()
	for _, r := range a.model {
		if r.closed != 1 {
			t.Errorf("region %d was closed %d times", r.key, r.closed)
		}
	}
	if size, held := a.Usage(); size != 0 || held != 0 {
		t.Errorf("%d of %d bytes are held", held, size)
	}
}

func TestShrinkFreesOnlyWhatStayedUnused(t *testing.T) {
	a := newTestArena(t, PageSize, PageSize, PageSize)
	held := a.Get(1, 0)
	for i, want := range []int{0, PageSize, 0} {
		a.Get(1, 0).Release() // which takes the second region
		if freed, err := a.Shrink(); freed != want || err != nil {
			t.Errorf("call %d freed %d bytes, want %d: %v", i, freed, want, err)
		}
	}
	held.Release()
	if size, _ := a.Usage(); size != 2*PageSize || a.model[0].closed+a.model[1].closed != 0 || a.model[2].closed != 1 {
		t.Errorf("%d bytes are left, or the wrong region was closed", size)
	}
}

func TestFailedGrowAddsNothing(t *testing.T) {
	refusal := errors.New("memlock")
	a := NewArena(func([]byte) (Region, error) { return nil, refusal })
	if err := a.Grow(1); !errors.Is(err, refusal) || a.Get(1, 0) != nil {
		t.Errorf("Grow gave %v", err)
	}
}

func TestArenaFromManyGoroutines(t *testing.T) {
	const size = 64 * PageSize
	a := newTestArena(t, size)
	var wg sync.WaitGroup
	for id := range 4 {
		wg.Go(func() {
			want := bytes.Repeat([]byte{byte(id)}, PageSize<<id)
			for range 200 {
				b := a.Get(len(want), 0)
				copy(b.Bytes(), want)
				if !bytes.Equal(b.Bytes(), want) {
					t.Error("two goroutines share a buffer")
				}
				b.Release()
			}
		})
	}
	wg.Wait()
	if a.Get(size, 0) == nil {
		t.Error("the blocks did not join again")
	}
}
