// Package quota counts the memory of one server or client.
//
// Memory is held for one of a few uses. Each use has a sixteenth of the quota that no other
// can take, so none can be made to wait for another.
package quota

import (
	"container/heap"
	"sync"
	"sync/atomic"
)

// A Use says what memory is held for. Claims are served in this order.
type Use uint8

const (
	// Awaited is for a stream's message that its reader is waiting for.
	Awaited Use = iota
	// Requests is for the first message of a call, until its handler returns.
	Requests
	// Kept is for the only request of a stream, until its handler returns. That handler has a part
	// of Streams already, for which the calls in Requests may be waiting.
	Kept
	// Streams is for the goroutines of streaming handlers.
	Streams
	// Replies is for what has been answered and has yet to leave.
	Replies
	// Credit is for what peers may send without asking.
	Credit
	// ReadAhead is for streams' messages that nobody is waiting for yet, in either direction.
	ReadAhead
	uses
)

const shares = 16

// most is how many shares each use may hold.
var most = [uses]int64{Awaited: shares, Requests: shares, Kept: shares, Streams: 8, Replies: shares, Credit: 4, ReadAhead: 4}

// leastOverdraft lets a burst of replies through a small quota.
const leastOverdraft = 128 << 20

// A Quota is safe for concurrent use.
type Quota struct {
	limit, share int64
	onRefusal    func()
	// halfFull says whether each use holds over half of its most, and manyReplies whether
	// Replies holds a share. They spare readers the lock.
	halfFull    [uses]atomic.Bool
	manyReplies atomic.Bool

	mu     sync.Mutex
	held   [uses]int64
	claims [uses]claims
	// serving says that a goroutine is granting claims.
	serving bool
	// freed, if not nil, is closed when memory is next given back.
	freed chan struct{}
}

// New returns a quota of limit bytes. onRefusal is called whenever someone has to wait or
// to do without, and must not block.
func New(limit int64, onRefusal func()) *Quota {
	return &Quota{limit: limit, share: max(limit/shares, 1), onRefusal: onRefusal}
}

// Share is the part of the quota that each use has to itself.
func (q *Quota) Share() int64 { return q.share }

// Most is how much a use may hold.
func (q *Quota) Most(use Use) int64 { return most[use] * q.share }

// Held returns the bytes that are held for Replies, and for all other uses.
func (q *Quota) Held() (replies, others int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, n := range q.held {
		others += n
	}
	return q.held[Replies], others - q.held[Replies]
}

// Used is the number of bytes held.
func (q *Quota) Used() int64 {
	replies, others := q.Held()
	return replies + others
}

// HalfFull reports whether a use holds more than half of what it may.
func (q *Quota) HalfFull(use Use) bool { return q.halfFull[use].Load() }

// Short reports whether anyone is waiting for memory.
func (q *Quota) Short() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for use := range uses {
		if q.claims[use].Len() > 0 {
			return true
		}
	}
	return q.freed != nil || q.held[Replies] > q.limit
}

// TryTake takes n bytes if they are free, and nobody is waiting for memory of that use.
func (q *Quota) TryTake(use Use, n int) bool {
	q.mu.Lock()
	ok := q.claims[use].Len() == 0 && q.fits(use, int64(n))
	if ok {
		q.add(use, int64(n))
	}
	q.mu.Unlock()
	if !ok {
		q.onRefusal()
	}
	return ok
}

// Take counts n bytes that are in use already.
func (q *Quota) Take(use Use, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(use, int64(n))
}

// TakeForReply is Take for a reply that a handler has made. It fails only if handlers that
// were running together have overdrawn the quota by as much again.
func (q *Quota) TakeForReply(n int) bool {
	q.mu.Lock()
	ok := q.held[Replies] < q.limit+max(q.limit, leastOverdraft)
	if ok {
		q.add(Replies, int64(n))
	}
	overdrawn := q.held[Replies] > q.limit
	q.mu.Unlock()
	if overdrawn {
		q.onRefusal()
	}
	return ok
}

// Give gives n bytes back.
func (q *Quota) Give(use Use, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(use, -int64(n))
	q.announce()
}

// FewReplies reports cheaply that AwaitReplyRoom would return nil.
func (q *Quota) FewReplies() bool { return !q.manyReplies.Load() }

// AwaitReplyRoom returns nil if a handler may start on a connection with this many bytes of
// unsent replies, and otherwise a channel that is closed when to ask again. Those bytes count
// twice, so that a client which does not read leaves room for the others.
func (q *Quota) AwaitReplyRoom(unsent int) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held[Replies] < q.share || q.fits(Replies, int64(unsent)) {
		return nil
	}
	if q.freed == nil {
		q.freed = make(chan struct{})
		q.onRefusal()
	}
	return q.freed
}

func (q *Quota) fits(use Use, n int64) bool {
	after := q.held
	after[use] += n
	var spoken int64
	for _, held := range after {
		spoken += max(held, q.share)
	}
	return after[use] <= q.share || after[use] <= q.Most(use) && spoken <= q.limit
}

// admits is fits for a claim. A use that has not filled its share takes one message of any
// size, or a large one could wait for ever.
func (q *Quota) admits(use Use, n int64) bool { return q.held[use] < q.share || q.fits(use, n) }

func (q *Quota) add(use Use, n int64) {
	q.held[use] += n
	set(&q.halfFull[use], q.held[use] > q.Most(use)/2)
	set(&q.manyReplies, q.held[Replies] >= q.share)
}

// set looks first, since a store would take the cache line from every reader.
func set(flag *atomic.Bool, value bool) {
	if flag.Load() != value {
		flag.Store(value)
	}
}

// announce tells those who wait that there may be room.
func (q *Quota) announce() {
	if q.freed != nil {
		close(q.freed)
		q.freed = nil
	}
	if !q.serving && q.nextClaim() != nil {
		q.serving = true
		go q.serve() // the caller may hold a lock that a claim's function takes
	}
}

func (q *Quota) nextClaim() *Claim {
	for use := range uses {
		if waiting := q.claims[use].waiting; len(waiting) > 0 && q.admits(use, waiting[0].size) {
			return waiting[0]
		}
	}
	return nil
}

func (q *Quota) serve() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for c := q.nextClaim(); c != nil; c = q.nextClaim() {
		queue := &q.claims[c.use]
		queue.clock += 1 + c.size/int64(queue.Len())
		heap.Pop(queue)
		q.add(c.use, c.size)
		q.mu.Unlock()
		c.granted(c)
		q.mu.Lock()
	}
	q.serving = false
}
