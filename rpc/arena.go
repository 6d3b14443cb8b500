package rpc

import "github.com/verbatim-rpc/verbatim/internal/arenas"

// An Arena is memory of the application's that is registered once, with every RDMA device that the
// process uses now or later. What is sent from it or lands in it is then not copied on a NIC, and
// is copied once on shm.
type Arena struct{ arena *arenas.Arena }

// RegisterArena registers memory such as an mmap, huge pages or a large slice. It fails if that
// overlaps another arena, or if a device that is in use refuses it, as for the memlock limit.
func RegisterArena(memory []byte) (*Arena, error) { return newArena(arenas.Register(memory)) }

// NewArena makes and registers size bytes of zeroed memory, outside Go's heap. It is the faster
// kind on shm, where a peer of the same user can map it for reading.
func NewArena(size int) (*Arena, error) { return newArena(arenas.New(size)) }

func newArena(a *arenas.Arena, err error) (*Arena, error) {
	if err != nil {
		return nil, err
	}
	return &Arena{a}, nil
}

// Bytes returns the memory.
func (a *Arena) Bytes() []byte { return a.arena.Memory }

// Close revokes the regions that lie in the arena, and has every device let go of it. It frees
// the memory of NewArena. No call, read or write that uses the arena may be in progress.
func (a *Arena) Close() error { return a.arena.Close() }
