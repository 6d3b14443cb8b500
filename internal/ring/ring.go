// Package ring is a first-in, first-out queue that does not allocate once it
// has reached its working size.
package ring

// Queue is empty at its zero value. Pointers into it last until the next Push.
type Queue[T any] struct {
	items      []T // its length is a power of two
	head, size int
}

// Len is the number of items.
func (q *Queue[T]) Len() int { return q.size }

// At returns the i-th item from the front; i must be less than Len.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) { *q.Extend() = v }

// Extend adds an item at the back and returns it. It holds what Skip left in
// its place, or else the zero value.
func (q *Queue[T]) Extend() *T {
	if q.size == len(q.items) {
		items := make([]T, max(2, 2*q.size))
		n := copy(items, q.items[q.head:])
		copy(items[n:], q.items[:q.head])
		q.items, q.head = items, 0
	}
	q.size++
	return q.At(q.size - 1)
}

// Pop removes and returns the front item; the queue must not be empty.
func (q *Queue[T]) Pop() T {
	var zero T
	front := q.At(0)
	v := *front
	*front = zero
	q.Skip()
	return v
}

// Skip removes the front item without clearing it, so that Extend can reuse
// the memory that it owns.
func (q *Queue[T]) Skip() {
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.size--
}
