package mem

import (
	"errors"
	"math/bits"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// PageSize is the alignment of an Arena's buffers.
const PageSize = heap.PageSize

// A Region is memory that a device has registered.
type Region interface {
	Key() uint32
	Close() error
}

// An Arena hands out page-aligned buffers from a few large regions, each
// registered once. It grows and shrinks only when told to, since those are too slow
// for a polling goroutine. It is safe for concurrent use.
type Arena struct {
	register func([]byte) (Region, error)

	mu         sync.Mutex
	regions    []*region
	spare      []*Buffer
	size, held int
	closed     bool
}

// A region is split by the buddy system: a block of order k has 2^k pages and
// starts at a multiple of that.
type region struct {
	Region
	data []byte
	// free[k] lists the free blocks of order k by first page, and index[page]
	// is one more than such a block's position there.
	free  [][]int32
	index []int32
	// owners has each buffer that is out, at its first page.
	owners []*Buffer
	// unused says that it has had no buffer out since the last Shrink.
	unused bool
}

type block struct {
	region *region
	page   int32
	order  int
}

// NewArena returns an empty arena that registers its memory with register.
func NewArena(register func([]byte) (Region, error)) *Arena {
	return &Arena{register: register}
}

// Grow registers one more region, of size rounded up to a power of two.
func (a *Arena) Grow(size int) error {
	order := orderOf(size)
	data := heap.PageAligned(PageSize << order)
	registered, err := a.register(data)
	if err != nil {
		return err
	}
	r := &region{
		Region: registered, data: data, free: make([][]int32, order+1),
		index: make([]int32, 1<<order), owners: make([]*Buffer, 1<<order),
	}
	r.add(0, order)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed { // possibly while the region was being registered
		return errors.Join(errors.New("mem: the arena is closed"), registered.Close())
	}
	a.regions = append(a.regions, r)
	a.size += len(data)
	return nil
}

// Shrink deregisters the regions that have had no buffer out since its previous call, and
// returns their size.
func (a *Arena) Shrink() (freed int, err error) {
	var unused []*region
	a.mu.Lock()
	a.regions = slices.DeleteFunc(a.regions, func(r *region) bool {
		if r.unused {
			unused, freed = append(unused, r), freed+len(r.data)
			return true
		}
		r.unused = len(r.free[len(r.free)-1]) > 0
		return false
	})
	if freed > 0 {
		a.size, a.spare = a.size-freed, nil // spare buffers point into their last regions
	}
	a.mu.Unlock()
	for _, r := range unused {
		err = errors.Join(err, r.Close())
	}
	return freed, err
}

// Get returns a buffer of n bytes with one reference, or nil if there is no
// room for it or it would leave less than reserve bytes free.
func (a *Arena) Get(n, reserve int) *Buffer {
	order := orderOf(n)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.held+PageSize<<order+reserve > a.size {
		return nil
	}
	for _, r := range a.regions {
		page, ok := r.take(order)
		if !ok {
			continue
		}
		var b *Buffer
		if last := len(a.spare) - 1; last >= 0 {
			b, a.spare = a.spare[last], a.spare[:last]
		} else {
			b = &Buffer{arena: a}
		}
		start := int(page) * PageSize
		b.data, b.key, b.place = r.data[start:start+n:start+n], r.Key(), block{r, page, order}
		b.refs.Store(1)
		r.owners[page], r.unused = b, false
		a.held += PageSize << order
		return b
	}
	return nil
}

// Usage returns the bytes registered, and those of them in unreleased buffers.
func (a *Arena) Usage() (size, held int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.size, a.held
}

// Close deregisters every region. Buffers that are still held stay readable.
func (a *Arena) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var errs []error
	for _, r := range a.regions {
		errs = append(errs, r.Close())
	}
	a.regions, a.size, a.closed = nil, 0, true
	return errors.Join(errs...)
}

func (a *Arena) put(b *Buffer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r, page, order := b.place.region, b.place.page, b.place.order
	a.held -= PageSize << order
	r.owners[page] = nil
	for ; order < len(r.free)-1 && r.remove(page^1<<order, order); order++ {
		page &^= 1 << order
	}
	r.add(page, order)
	a.spare = append(a.spare, b)
}

// take splits the smallest free block that is large enough.
func (r *region) take(order int) (page int32, ok bool) {
	for k := order; k < len(r.free); k++ {
		if n := len(r.free[k]); n > 0 {
			page = r.free[k][n-1]
			r.remove(page, k)
			for k--; k >= order; k-- {
				r.add(page+1<<k, k)
			}
			return page, true
		}
	}
	return 0, false
}

func (r *region) add(page int32, order int) {
	r.free[order] = append(r.free[order], page)
	r.index[page] = int32(len(r.free[order]))
}

// remove reports whether there was a free block of this order at page.
func (r *region) remove(page int32, order int) bool {
	list, i := r.free[order], int(r.index[page])-1
	if i < 0 || i >= len(list) || list[i] != page {
		return false
	}
	last := list[len(list)-1]
	list[i], r.index[last] = last, int32(i+1)
	r.free[order], r.index[page] = list[:len(list)-1], 0
	return true
}

func orderOf(n int) int { return bits.Len(uint((max(n, 1) - 1) / PageSize)) }
