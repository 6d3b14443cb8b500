package core

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

const (
	// hostedStreamCost is about what another protocol's stream and its goroutine take.
	hostedStreamCost = 16 << 10
	// idleAfter is how long memory is kept for the next request of a stream.
	idleAfter = time.Second
	// reserveFor is how long memory is kept for a reply. A slow handler must not keep out others.
	reserveFor = 250 * time.Millisecond
)

// A Holder is the part of an account that a connection of another protocol holds.
type Holder struct {
	account  *Account
	progress func() uint64
	onEvict  func(error)
	closed   chan struct{}

	mu sync.Mutex
	// holds is nil after Close. replies is the size of those that are for replies.
	holds   map[*hold]struct{}
	replies int
	marks   progress
}

type hold struct {
	charge
	// moving says that it is for a message that could be moving, and byHandler that a
	// handler keeps it, and not the peer.
	moving, byHandler bool
}

// NewHolder adds a connection to the account. Its arguments are as for rpc's Server.Host.
func (a *Account) NewHolder(progress func() uint64, evict func(error)) *Holder {
	h := &Holder{account: a, progress: progress, onEvict: evict, closed: make(chan struct{}), holds: make(map[*hold]struct{})}
	a.add(h)
	return h
}

// Close gives back all that h holds, and ends its waits.
func (h *Holder) Close() {
	h.account.remove(h)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holds == nil {
		return
	}
	for held := range h.holds {
		h.account.Give(held.use, held.size)
	}
	h.holds = nil
	close(h.closed)
}

// record notes bytes that have been taken, and returns what gives them back, once.
func (h *Holder) record(held *hold) (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holds == nil {
		h.account.Give(held.use, held.size)
		return func() {}
	}
	h.holds[held] = struct{}{}
	if held.use == quota.Replies {
		h.replies += held.size
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if _, ok := h.holds[held]; !ok {
			return
		}
		delete(h.holds, held)
		if held.use == quota.Replies {
			h.replies -= held.size
		}
		h.account.Give(held.use, held.size)
	}
}

func (h *Holder) claim(held *hold, cancel <-chan struct{}) (release func(), ok bool) {
	granted := make(chan struct{})
	claim := h.account.Claim(held.use, held.size, func(*quota.Claim) { close(granted) })
	if claim == nil {
		return h.record(held), true
	}
	select {
	case <-granted:
		return h.record(held), true
	case <-cancel:
	case <-h.closed:
	}
	h.account.Cancel(claim)
	return nil, false
}

// OpenStream waits for room for a streaming call.
func (h *Holder) OpenStream(cancel <-chan struct{}) (release func(), ok bool) {
	return h.claim(&hold{charge: charge{use: quota.Streams, size: hostedStreamCost}}, cancel)
}

// Expect waits for room for a request, which is its call's only one or else one of a stream.
// When that has come, settle changes the room to what is kept of it.
func (h *Holder) Expect(size int, only bool, cancel <-chan struct{}) (settle func(kept int) (release func()), ok bool) {
	use := quota.Awaited
	if only {
		use = quota.Requests
	}
	arrived, ok := h.claim(&hold{charge: charge{use: use, size: size}, moving: only}, cancel)
	if !ok {
		return nil, false
	}
	var idle *time.Timer
	if !only {
		idle = time.AfterFunc(idleAfter, arrived)
	}
	return func(kept int) func() {
		defer arrived()
		if idle != nil {
			idle.Stop()
		}
		h.count()
		if kept == 0 {
			return func() {}
		}
		h.account.Take(use, kept)
		return h.record(&hold{charge: charge{use: use, size: kept}, byHandler: true})
	}, true
}

func (h *Holder) count() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.marks.messages++
}

// AwaitReplyRoom waits until a handler may make a reply. It keeps room for the size that is expected
// until release, or for reserveFor, so that room for one reply does not let in all who wait.
func (h *Holder) AwaitReplyRoom(expected int, cancel <-chan struct{}) (release func(), ok bool) {
	for !h.account.FewReplies() {
		h.mu.Lock()
		unsent := h.replies
		h.mu.Unlock()
		freed := h.account.AwaitReplyRoom(unsent)
		if freed == nil {
			break
		}
		select {
		case <-freed:
		case <-cancel:
			return nil, false
		case <-h.closed:
			return nil, false
		}
	}
	h.count()
	if expected == 0 {
		return func() {}, true
	}
	h.account.Take(quota.Replies, expected)
	giveBack := h.record(&hold{charge: charge{use: quota.Replies, size: expected}, byHandler: true})
	lapse := time.AfterFunc(reserveFor, giveBack)
	return func() { lapse.Stop(); giveBack() }, true
}

// HoldReply charges a reply that has been made.
func (h *Holder) HoldReply(size int) (release func(), err error) {
	if !h.account.TakeForReply(size) {
		return nil, ErrNoRoom
	}
	return h.record(&hold{charge: charge{use: quota.Replies, size: size}, moving: true}), nil
}

func (h *Holder) review(short bool, _ int) int64 {
	moved := h.progress()
	h.mu.Lock()
	defer h.mu.Unlock()
	idle, still := h.marks.sweep(moved)
	held, inTransit := 0, false
	if short && still {
		for hold := range h.holds {
			if !hold.byHandler {
				held, inTransit = held+hold.size, inTransit || hold.moving
			}
		}
	}
	return h.marks.overdue(held, idle, inTransit)
}

func (h *Holder) evict(held int64) {
	h.onEvict(evictionError(held))
	h.Close()
}
