package mem

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// Size classes step by a quarter of each power of two, so a payload of 2^n
// bytes with a small header wastes 25% at most.
const (
	minClassShift = 8
	maxClassShift = 31
	classSteps    = 4
)

var (
	classes [(maxClassShift-minClassShift)*classSteps + 1]sync.Pool
	held    atomic.Int64
)

// Get returns an unregistered buffer of n bytes, at most 2 GiB, with one
// reference. The garbage collector trims the pool, and takes any buffer that is
// never released.
func Get(n int) *Buffer {
	class, size := classOf(n)
	b, _ := classes[class].Get().(*Buffer)
	if b == nil {
		b = &Buffer{data: heap.Uninitialized(size)}
	}
	b.data = b.data[:n]
	b.refs.Store(1)
	held.Add(int64(size))
	return b
}

// Held is the size of the buffers from Get that have not been released.
func Held() int64 { return held.Load() }

// Abandon is Release that leaves the bytes as they are, to the garbage collector. It does nothing,
// and reports false, unless b is from Get and the caller holds its only reference.
func (b *Buffer) Abandon() bool {
	if b.arena != nil || b.keeper != nil || !b.refs.CompareAndSwap(1, 0) {
		return false
	}
	held.Add(-int64(cap(b.data)))
	return true
}

func put(b *Buffer) {
	class, size := classOf(cap(b.data))
	held.Add(-int64(size))
	classes[class].Put(b)
}

// classOf returns the smallest class that holds n bytes, and its size.
func classOf(n int) (class, size int) {
	if n <= 1<<minClassShift {
		return 0, 1 << minClassShift
	}
	shift := bits.Len(uint(n-1)) - 1 // 2^shift < n <= 2^(shift+1)
	step := 1 << shift / classSteps
	steps := (n - 1<<shift + step - 1) / step
	return (shift-minClassShift)*classSteps + steps, 1<<shift + steps*step
}
