// Package mem holds the reference-counted buffers that messages are received
// into and sent from.
//
// A program meets a [Buffer] through rpc.Alloc. The rest is for transports. Under the
// race detector a buffer is overwritten when it is released, so that a later use fails.
package mem

import (
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// A Buffer is memory that returns to its pool when its last reference is
// released. Its methods are safe for concurrent use.
type Buffer struct {
	data  []byte
	refs  atomic.Int32
	key   uint32
	arena *Arena // nil for the heap pool
	place block
	// keeper is set for a buffer from Adopt.
	keeper Keeper
}

// A Keeper has memory of its own that a Buffer stands for.
type Keeper interface {
	// Free is called at the buffer's last release.
	Free()
}

// Adopt gives b, which has no bytes and no references, one reference to what k keeps.
func (b *Buffer) Adopt(k Keeper) {
	b.keeper = k
	b.refs.Store(1)
}

// Keeper returns what b has adopted, or nil. b may be nil.
func (b *Buffer) Keeper() Keeper {
	if b == nil {
		return nil
	}
	return b.keeper
}

// Bytes returns the memory, at the length that was asked for. It starts with
// whatever its last user left there.
func (b *Buffer) Bytes() []byte { return b.data }

// Truncate shortens the buffer to n bytes. The caller must hold the only reference.
func (b *Buffer) Truncate(n int) { b.data = b.data[:n] }

// Key returns the buffer's memory key, if it comes from arena.
func (b *Buffer) Key(arena *Arena) (uint32, bool) { return b.key, b.arena == arena }

// Retain adds a reference. The caller must hold one.
func (b *Buffer) Retain() {
	if b.refs.Add(1) <= 1 {
		panic("mem: a buffer was retained after its last release")
	}
}

// Shared reports whether there is a reference besides the caller's.
func (b *Buffer) Shared() bool { return b.refs.Load() > 1 }

// Release drops a reference. On a nil buffer it does nothing.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	switch refs := b.refs.Add(-1); {
	case refs > 0:
		return
	case refs < 0:
		panic("mem: a buffer was released more often than it was retained")
	}
	if heap.Poisons {
		heap.Poison(b.data)
	}
	switch {
	case b.arena != nil:
		b.arena.put(b)
	case b.keeper != nil:
		b.keeper.Free()
	default:
		put(b)
	}
}
