package mem

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

func TestFindAllocatedKnowsOnlyHeldBuffers(t *testing.T) {
	var buffers []*Buffer
	for _, n := range []int{1, PageSize, PageSize + 1, 1 << 20, 3, allocRegion + 1} {
		b := Alloc(n)
		buffers = append(buffers, b)
		if offset, _ := heap.OffsetIn(b.place.region.data, b.Bytes()); len(b.Bytes()) != n || offset%PageSize != 0 {
			t.Errorf("asked for %d bytes, and got %d at offset %d", n, len(b.Bytes()), offset)
		}
	}
	for _, b := range buffers {
		data := b.Bytes()
		for _, part := range [][]byte{data, data[:1], data[len(data)/2:], data[len(data)-1:]} {
			found, region := FindAllocated(part)
			if _, inside := heap.OffsetIn(region, data); found != b || !b.Shared() || !inside {
				t.Fatalf("%d bytes of a buffer of %d were not found", len(part), len(data))
			}
			found.Release()
		}
		b.Release()
		if found, _ := FindAllocated(data); found != nil {
			t.Errorf("a released buffer of %d bytes was found", len(data))
		}
	}
	for _, other := range [][]byte{nil, make([]byte, 1<<20)} {
		if found, _ := FindAllocated(other); found != nil {
			t.Errorf("%d bytes of ordinary memory were found", len(other))
		}
	}
}
