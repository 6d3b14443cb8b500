package rpc

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
)

// A replyGauge remembers what a method's replies have cost of late, or 0 if they
// have been small.
type replyGauge struct{ cost atomic.Int64 }

func (g *replyGauge) record(cost int64, s *Server) {
	last := g.cost.Load()
	if last == 0 && cost <= smallReply || cost < last && s.fullOfReplies() {
		return
	}
	if cost = max(cost, last-last/4); cost <= smallReply {
		cost = 0
	}
	g.cost.Store(cost)
}

// fullOfReplies says when gauges must not fall: the small replies of some clients would
// hide the large ones that others are waiting for.
func (s *Server) fullOfReplies() bool { return s.largeReplies.Load() > s.cfg.maxMemory/2 }

// doubt is called when handlers have not used what was booked for them.
func (g *replyGauge) doubt() {
	if cost := g.cost.Load(); cost > 0 {
		g.cost.Store(max(cost/4, smallReply))
	}
}

func (g *replyGauge) expected() int64 {
	cost := g.cost.Load()
	return max(cost+cost/16, smallReply)
}

// A booking is room for a call's next reply, until that takes it or it lapses.
type booking struct {
	// size is atomic since a stream may still send while its handler returns.
	size  atomic.Int64
	round uint64
}

// bookings is the part of a replyRoom that decides when handlers start.
type bookings struct {
	mu sync.Mutex
	// booked has the bookings of this round and of the one before, by their parity.
	round  uint64
	booked [2]int64
	// A call is parked until there is room for its reply. It has no goroutine meanwhile.
	// Those that need no booking do not wait behind those that do.
	parkedSmall, parkedLarge ring.Queue[*serverCall]
}

// needsBooking reports whether room is to be booked before the call's handler starts.
func (call *serverCall) needsBooking() bool {
	return call.route.replies.cost.Load() != 0 && !call.route.method.ClientStreams
}

// admit reports whether a call's handler may run now. If not, it is run later.
func (r *replyRoom) admit(call *serverCall) bool {
	if !call.needsBooking() {
		need := int64(replyCost)
		if r.claims.Load() > 0 {
			need = smallReply // what is left may be too little for this method's
		}
		if r.hasSmall(need) || r.borrow() {
			return true
		}
	} else if size := call.route.replies.expected(); r.claims.Load() == 0 && r.tryTake(size) {
		r.book(call.bookingOf(), size)
		return true
	}
	r.claims.Add(1)
	if call.conn.transport.Info().Group != nil { // its calls run one by one, in order
		r.awaitBooking(call)
		return true
	}
	r.park(call)
	return false
}

func (r *replyRoom) park(call *serverCall) {
	queue := &r.parkedSmall
	if call.needsBooking() {
		queue = &r.parkedLarge
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if queue.Push(call); queue.Len() == 1 {
		go r.usher(queue, call)
	}
}

// bookForStream is admit for a stream of requests, whose handler is about to get one
// that it may answer. It returns false if the call ends first.
func (r *replyRoom) bookForStream(s *serverStream) bool {
	if s.replies.cost.Load() == 0 || s.booking.size.Load() > 0 {
		return true
	}
	size := s.replies.expected()
	ok := r.claims.Load() == 0 && r.tryTake(size)
	if !ok {
		r.claims.Add(1)
		ok = r.await(size, wait{cancel: s.ctx.Done()}) == fromBudgets
		r.claims.Add(-1)
	}
	if ok {
		r.book(&s.booking, size)
	}
	return ok
}

// usher runs the calls of a queue, of which call is the first.
func (r *replyRoom) usher(queue *ring.Queue[*serverCall], call *serverCall) {
	for call != nil {
		switch {
		case queue == &r.parkedSmall && call.needsBooking(): // its method's replies have grown
			r.park(call)
		case r.awaitBooking(call) == fromSmall:
			giveHeadStart(call)
		default:
			go call.handle()
		}
		r.mu.Lock()
		if queue.Pop(); queue.Len() > 0 {
			call = *queue.At(0)
		} else {
			call, *queue = nil, ring.Queue[*serverCall]{}
		}
		r.mu.Unlock()
	}
}

// giveHeadStart runs a call that has no booking, and waits a moment for its reply. Otherwise
// room for one would let in all that are parked.
func giveHeadStart(call *serverCall) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		call.handle()
	}()
	select {
	case <-done:
	case <-time.After(time.Millisecond):
	}
}

// awaitBooking books only room that comes from the budgets.
func (r *replyRoom) awaitBooking(call *serverCall) source {
	defer r.claims.Add(-1)
	size, w := call.route.replies.expected(), wait{cancel: call.ctx.Done()}
	if !call.needsBooking() {
		w.fits, w.freed = func() bool { return r.hasSmall(smallReply) }, r.freed
	}
	from := r.await(size, w)
	switch from {
	case fromBudgets:
		r.book(call.bookingOf(), size)
	case fromNowhere:
		call.ctx.cancel() // the connection's end may not have reached it yet
	case fromSmall:
	}
	return from
}

func (r *replyRoom) book(b *booking, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.closed:
		r.give(size)
	default:
		r.booked[r.round%2] += size
		b.round = r.round
		b.size.Store(size)
	}
}

// redeem takes what is left of a booking.
func (r *replyRoom) redeem(b *booking) (size int64) {
	if b.size.Load() == 0 {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if size = b.size.Swap(0); r.round-b.round > 1 {
		return 0
	}
	r.booked[b.round%2] -= size
	return size
}

// bookingOf keeps a stream's booking with the stream, which may outlive its call.
func (call *serverCall) bookingOf() *booking {
	if call.stream != nil {
		return &call.stream.booking
	}
	return &call.booking
}

// lapse is called at each of the warden's rounds, so that handlers which block hold no
// room for long. It reports whether any did.
func (r *replyRoom) lapse() bool {
	r.mu.Lock()
	r.round++
	size := r.booked[r.round%2]
	r.booked[r.round%2] = 0
	r.mu.Unlock()
	r.give(size)
	return size > 0
}
