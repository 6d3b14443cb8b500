package quota

import "container/heap"

// A Claim is a place in the queue for memory.
type Claim struct {
	use     Use
	size    int64
	granted func(*Claim)
	// turn orders the claims of a use, as in fair queueing: small ones pass large ones, but
	// not for ever.
	turn int64
	// index is its place in the heap, or -1.
	index int
}

// Claim takes n bytes and returns nil, or else queues for them. When they have been taken,
// granted is called on another goroutine.
func (q *Quota) Claim(use Use, n int, granted func(*Claim)) *Claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := &q.claims[use]
	if queue.Len() == 0 && q.admits(use, int64(n)) {
		q.add(use, int64(n))
		return nil
	}
	c := &Claim{use: use, size: int64(n), granted: granted, turn: queue.clock + int64(n)}
	heap.Push(queue, c)
	q.onRefusal()
	if queue.waiting[0] == c {
		q.announce()
	}
	return c
}

// Cancel gives up a claim: its place if it is waiting, and otherwise its bytes. In that case
// its function may be running, or about to.
func (q *Quota) Cancel(c *Claim) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.index >= 0 {
		heap.Remove(&q.claims[c.use], c.index)
	} else {
		q.add(c.use, -c.size)
	}
	q.announce()
}

// claims is a heap by turn.
type claims struct {
	waiting []*Claim
	// clock is how much each would have had by now, if all were served together.
	clock int64
}

func (h *claims) Len() int           { return len(h.waiting) }
func (h *claims) Less(i, j int) bool { return h.waiting[i].turn < h.waiting[j].turn }

func (h *claims) Swap(i, j int) {
	h.waiting[i], h.waiting[j] = h.waiting[j], h.waiting[i]
	h.waiting[i].index, h.waiting[j].index = i, j
}

func (h *claims) Push(v any) {
	c := v.(*Claim)
	c.index, h.waiting = len(h.waiting), append(h.waiting, c)
}

func (h *claims) Pop() any {
	last := len(h.waiting) - 1
	c := h.waiting[last]
	c.index, h.waiting[last], h.waiting = -1, nil, h.waiting[:last]
	return c
}
