package core

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/quota"
)

// A Holder is the part of an account that a connection of another protocol holds.
type Holder struct {
	account  *Account
	progress func() uint64
	onEvict  func(error)
	closed   chan struct{}

	mu sync.Mutex
	// holds is nil after Close. held has their sizes by use.
	holds map[*Hold]struct{}
	held  map[quota.Use]int
	marks progress
}

// A Hold is memory that a Holder has for one purpose.
type Hold struct {
	Use  quota.Use
	Size int
	// Moving says that it is for a message that could be moving, and ByHandler that a
	// handler keeps it, and not the peer.
	Moving, ByHandler bool
	// Lapse, if it is set, is how long it lasts at most.
	Lapse time.Duration

	timer *time.Timer
}

// NewHolder adds a connection to the account. Its arguments are as for rpc's Server.Host.
func (a *Account) NewHolder(progress func() uint64, evict func(error)) *Holder {
	h := &Holder{
		account: a, progress: progress, onEvict: evict, closed: make(chan struct{}),
		holds: make(map[*Hold]struct{}), held: make(map[quota.Use]int),
	}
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
	for use, size := range h.held {
		h.account.Give(use, size)
	}
	h.holds = nil
	close(h.closed)
}

// Claim waits until there is room for hold, and takes it.
func (h *Holder) Claim(hold *Hold, cancel <-chan struct{}) bool {
	granted := make(chan struct{})
	claim := h.account.Claim(hold.Use, hold.Size, func(*quota.Claim) { close(granted) })
	if claim != nil && !h.await(granted, cancel) {
		h.account.Cancel(claim)
		return false
	}
	h.record(hold)
	return true
}

// Take takes hold at once, and counts as a message that has passed.
func (h *Holder) Take(hold *Hold) {
	h.account.Take(hold.Use, hold.Size)
	h.record(hold)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.marks.messages++
}

// TakeReply charges a reply that has been made.
func (h *Holder) TakeReply(size int) (*Hold, error) {
	if !h.account.TakeForReply(size) {
		return nil, ErrNoRoom
	}
	hold := &Hold{Use: quota.Replies, Size: size, Moving: true}
	h.record(hold)
	return hold, nil
}

func (h *Holder) record(hold *Hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holds == nil {
		h.account.Give(hold.Use, hold.Size)
		return
	}
	h.holds[hold] = struct{}{}
	h.held[hold.Use] += hold.Size
	if hold.Lapse > 0 && hold.Size > 0 {
		hold.timer = time.AfterFunc(hold.Lapse, func() { h.Release(hold) })
	}
}

// Release gives back hold, if h has it.
func (h *Holder) Release(hold *Hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.holds[hold]; !ok {
		return
	}
	if hold.timer != nil {
		hold.timer.Stop()
	}
	delete(h.holds, hold)
	h.held[hold.Use] -= hold.Size
	h.account.Give(hold.Use, hold.Size)
}

// AwaitReplyRoom waits until a handler may make a reply.
func (h *Holder) AwaitReplyRoom(cancel <-chan struct{}) bool {
	for !h.account.FewReplies() {
		h.mu.Lock()
		unsent := h.held[quota.Replies]
		h.mu.Unlock()
		freed := h.account.AwaitReplyRoom(unsent)
		if freed == nil {
			break
		}
		if !h.await(freed, cancel) {
			return false
		}
	}
	return true
}

func (h *Holder) await(event, cancel <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-cancel:
	case <-h.closed:
	}
	return false
}

func (h *Holder) review(short bool, _ int) int64 {
	moved := h.progress()
	h.mu.Lock()
	defer h.mu.Unlock()
	idle, still := h.marks.sweep(moved)
	held, inTransit := 0, false
	if short && still {
		for hold := range h.holds {
			if !hold.ByHandler {
				held, inTransit = held+hold.Size, inTransit || hold.Moving
			}
		}
	}
	return h.marks.overdue(held, idle, inTransit)
}

func (h *Holder) evict(held int64) {
	h.onEvict(evictionError(held))
	h.Close()
}
