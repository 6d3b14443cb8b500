package sim

import (
	"container/heap"
	"math"
)

// A minHeap has the entry with the least key on top.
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

// add and take go through heap.Fix, since heap.Push and heap.Pop would allocate for each entry.
func (h *minHeap[T]) add(key float64, value T) {
	*h = append(*h, keyed[T]{key, value})
	heap.Fix(h, len(*h)-1)
}

func (h *minHeap[T]) take() T {
	first, last := (*h)[0].value, len(*h)-1
	(*h)[0], *h = (*h)[last], (*h)[:last]
	if last > 0 {
		heap.Fix(h, 0)
	}
	return first
}

// raise gives the first entry a larger key.
func (h *minHeap[T]) raise(key float64) {
	(*h)[0].key = key
	heap.Fix(h, 0)
}

func (h *minHeap[T]) Len() int           { return len(*h) }
func (h *minHeap[T]) Less(i, j int) bool { return (*h)[i].key < (*h)[j].key }
func (h *minHeap[T]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *minHeap[T]) Push(entry any)     { *h = append(*h, entry.(keyed[T])) }

func (h *minHeap[T]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
