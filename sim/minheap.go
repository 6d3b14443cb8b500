package sim

import "math"

// A minHeap has the entry with the least key on top. That of container/heap takes three calls for each level.
type minHeap[T any] []keyed[T]

type keyed[T any] struct {
	key   float64
	value T
}

// least is infinite if it is empty.
func (h minHeap[T]) least() float64 {
	if len(h) == 0 {
		return math.Inf(1)
	}
	return h[0].key
}

func (h *minHeap[T]) add(key float64, value T) {
	all := append(*h, keyed[T]{})
	i := len(all) - 1
	for ; i > 0 && key < all[(i-1)/2].key; i = (i - 1) / 2 {
		all[i] = all[(i-1)/2]
	}
	all[i], *h = keyed[T]{key, value}, all
}

func (h *minHeap[T]) take() T {
	first, last := (*h)[0].value, len(*h)-1
	(*h)[0], *h = (*h)[last], (*h)[:last]
	if last > 0 {
		h.sink(0)
	}
	return first
}

// raise gives the first entry a larger key.
func (h minHeap[T]) raise(key float64) {
	h[0].key = key
	h.sink(0)
}

// arrange makes a heap of entries in any order.
func (h minHeap[T]) arrange() {
	for i := len(h)/2 - 1; i >= 0; i-- {
		h.sink(i)
	}
}

func (h minHeap[T]) sink(i int) {
	moved := h[i]
	for child := 2*i + 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].key < h[child].key {
			child++
		}
		if !(h[child].key < moved.key) {
			break
		}
		h[i] = h[child]
	}
	h[i] = moved
}
