package heap

import (
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// headroomSize is set aside while that much is taken from Collected in every
	// headroomPeriod.
	headroomSize   = 32 << 20
	headroomPeriod = time.Second
	// Under a tighter GOMEMLIMIT, the user has chosen memory over speed.
	headroomMinLimit = 16 * headroomSize
)

// The collector runs whenever the heap has doubled. A server that holds little
// besides its requests would collect after every few large ones, and give their
// pages back to the kernel only to fault them in again, at a third of its
// throughput. A block that is never touched spaces the collections out.
var headroom struct {
	mu    sync.Mutex
	taken int // in this period
	block []byte
}

// Collected is Uninitialized for the body of a large message.
func Collected(n int) []byte {
	h := &headroom
	h.mu.Lock()
	if h.taken == 0 {
		time.AfterFunc(headroomPeriod, endHeadroomPeriod)
	}
	before := h.taken
	h.taken += max(n, 1)
	if h.block == nil && before < headroomSize && h.taken >= headroomSize && n < headroomSize && memoryLimit() >= headroomMinLimit {
		h.block = Uninitialized(headroomSize)
	}
	h.mu.Unlock()
	return Uninitialized(n)
}

func endHeadroomPeriod() {
	h := &headroom
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.taken < headroomSize {
		h.taken, h.block = 0, nil
		return
	}
	h.taken = 1 // the next period has begun
	time.AfterFunc(headroomPeriod, endHeadroomPeriod)
}

func memoryLimit() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
