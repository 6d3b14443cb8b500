package mem

import (
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// allocRegion is the least by which the pool of Alloc grows.
const allocRegion = 16 << 20

// allocated is the pool of Alloc. It belongs to no device: each registers the
// regions that it meets.
var allocated = struct {
	*Arena
	grow sync.Mutex
}{Arena: NewArena(func([]byte) (Region, error) { return unregistered{}, nil })}

type unregistered struct{}

func (unregistered) Key() uint32  { return 0 }
func (unregistered) Close() error { return nil }

// Alloc returns a page-aligned buffer of n bytes, with one reference, from a pool
// that devices can send from. The pool rounds sizes up to a power of two, and
// keeps its memory for the life of the process, since any device may have registered it.
func Alloc(n int) *Buffer {
	allocated.grow.Lock()
	defer allocated.grow.Unlock()
	for {
		if b := allocated.Get(n, 0); b != nil {
			return b
		}
		_ = allocated.Grow(max(n, allocRegion)) // there is no registration to fail
	}
}

// FindAllocated returns a new reference to the buffer from Alloc that holds all of
// data, and the region that it lies in. It returns nil for other memory.
func FindAllocated(data []byte) (b *Buffer, region []byte) {
	a := allocated.Arena
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.regions {
		offset, inside := heap.OffsetIn(r.data, data)
		if !inside {
			continue
		}
		// Its block starts at a multiple of its size, whatever that is.
		for order := range len(r.free) {
			if b := r.owners[offset/PageSize>>order<<order]; b != nil {
				if _, inside := heap.OffsetIn(b.data, data); inside && b.retainIfHeld() {
					return b, r.data
				}
				break
			}
		}
	}
	return nil, nil
}

// retainIfHeld fails on a buffer that is on its way back to its pool.
func (b *Buffer) retainIfHeld() bool {
	for refs := b.refs.Load(); refs > 0; refs = b.refs.Load() {
		if b.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
	return false
}
