package rdma

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
)

const (
	// A transfer gives the next its turn after turnSize bytes.
	turnSize = 4 << 20
	// A cancelled transfer's slices have cancelGrace to complete, before their lanes are destroyed.
	cancelGrace = 5 * time.Millisecond
)

// A transfer is a read or a write, on one attempt.
type transfer struct {
	ready chan struct{}
	transferState
}

type transferState struct {
	dir  direction
	keys *keys
	// arena is that of its first local memory, or nil.
	arena *arenas.Arena
	// It has yet to post unposted, but for the first offset bytes. turn counts those of this turn.
	unposted     []transports.Range
	offset, turn int
	// pending counts its slices in lanes, and rest has those that were lost.
	pending int
	rest    []transports.Range
	// stopped says that it posts no more, and settled that its caller has been told.
	queued, stopped, settled bool
}

var transfers = sync.Pool{New: func() any { return &transfer{ready: make(chan struct{}, 1)} }}

// schedule deals slices to the lanes while they have room.
func (a *accessor) schedule(now cc.Time, dir direction) {
	for queue := &a.queues[dir]; queue.Len() > 0 && a.deal(now, *queue.At(0)); {
		t := queue.Pop()
		if len(t.unposted) > 0 && !t.stopped {
			t.turn = 0
			queue.Push(t)
			continue
		}
		t.queued, t.stopped = false, true
		if t.settle() {
			a.link.Signal(t.ready)
		}
	}
	for r := range a.eachRail {
		if l := r.lanes[dir]; l != nil {
			l.post(now)
		}
	}
}

// deal reports whether t's turn is over, and not waiting for room.
func (a *accessor) deal(now cc.Time, t *transfer) bool {
	for len(t.unposted) > 0 && !t.stopped && t.turn < turnSize {
		next := t.unposted[0]
		if t.offset == len(next.Data) {
			t.unposted, t.offset = t.unposted[1:], 0
			continue
		}
		l := a.laneFor(t)
		if l != nil && !l.hasRoom() {
			return false
		}
		if l == nil {
			t.stopped = true
			break
		}
		data := next.Data[t.offset:min(len(next.Data), t.offset+l.sliceSize)]
		local, ok := l.rail.adapter.Memory.InArena(data)
		if !ok {
			t.stopped = true
			break
		}
		l.add(now, slice{t, transports.Range{Offset: next.Offset + int64(t.offset), Data: data}}, local)
		t.pending++
		t.offset, t.turn = t.offset+len(data), t.turn+len(data)
	}
	return true
}

// laneFor picks, of the lanes whose devices are nearest to the memory, the one with the least to do.
func (a *accessor) laneFor(t *transfer) (best *lane) {
	if t.keys.stale.Load() {
		return nil
	}
	most := -1
	for r := range a.eachRail {
		l, key, nearness := r.lanes[t.dir], t.keys.Rails[r.number], 0
		if l == nil || !l.ready || key == nil {
			continue
		}
		for _, near := range [...]bool{key.Near, r.near(t.arena)} {
			if near {
				nearness++
			}
		}
		if nearness > most || nearness == most && l.hasRoom() && (l.load < best.load || !best.hasRoom()) {
			best, most = l, nearness
		}
	}
	return best
}

// settle reports, once, that no lane and no queue has t any more.
func (t *transfer) settle() bool {
	if t.settled || t.queued || t.pending > 0 {
		return false
	}
	t.settled = true
	return true
}

// interrupt may be called outside a turn, and so tells the caller itself.
func (t *transfer) interrupt() {
	t.stopped = true
	if t.settle() {
		t.ready <- struct{}{}
	}
}

// remainder returns what a transfer that has settled did not move.
func (t *transfer) remainder() []transports.Range {
	if len(t.unposted) == 0 {
		return t.rest
	}
	first := t.unposted[0]
	return slices.Concat(t.rest, []transports.Range{{Offset: first.Offset + int64(t.offset), Data: first.Data[t.offset:]}}, t.unposted[1:])
}

// cancel returns when no device has any of t's memory.
func (a *accessor) cancel(t *transfer) {
	a.driver.Do(func() {
		queue := &a.queues[t.dir]
		for range queue.Len() {
			if other := queue.Pop(); other != t {
				queue.Push(other)
			}
		}
		t.queued = false
		t.interrupt()
		a.schedule(driver.Now(), t.dir) // the next may have been waiting behind it
	})
	grace, stop := context.WithTimeout(context.Background(), cancelGrace)
	defer stop()
	if a.link.Wait(t.ready, grace.Done(), false) {
		return
	}
	a.driver.Do(func() {
		for r := range a.eachRail {
			if l := r.lanes[t.dir]; l != nil && l.carries(t) {
				l.Fail(errAbandoned)
			}
		}
	})
	a.link.Wait(t.ready, nil, false)
}
