package rpc

import (
	"sync"
	"sync/atomic"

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
	// A call is in parked until its room is booked. It has no goroutine meanwhile.
	parked ring.Queue[*serverCall]
}

// admit reports whether a call's handler may run now. If not, it is run later.
func (r *replyRoom) admit(call *serverCall) bool {
	if call.route.replies.cost.Load() == 0 || call.route.method.ClientStreams {
		need := int64(replyCost)
		if r.claims.Load() > 0 {
			need = smallReply // what is left may be too little for this method's
		}
		if r.small.Load()+need <= ownReplies+r.borrowed.Load() || r.borrow() {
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
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.parked.Push(call); r.parked.Len() == 1 {
		go r.usher(call)
	}
	return false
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
		ok = r.await(size, s.ctx.Done())
		r.claims.Add(-1)
	}
	if ok {
		r.book(&s.booking, size)
	}
	return ok
}

// usher runs the parked calls, of which call is the first.
func (r *replyRoom) usher(call *serverCall) {
	for call != nil {
		r.awaitBooking(call)
		go call.handle()
		r.mu.Lock()
		if r.parked.Pop(); r.parked.Len() > 0 {
			call = *r.parked.At(0)
		} else {
			call, r.parked = nil, ring.Queue[*serverCall]{}
		}
		r.mu.Unlock()
	}
}

// awaitBooking books nothing if the call ends first.
func (r *replyRoom) awaitBooking(call *serverCall) {
	defer r.claims.Add(-1)
	if size := call.route.replies.expected(); r.await(size, call.ctx.Done()) {
		r.book(call.bookingOf(), size)
	} else {
		call.ctx.cancel() // the connection's end may not have reached it yet
	}
}

func (r *replyRoom) book(b *booking, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.booked[r.round%2] += size
	b.round = r.round
	b.size.Store(size)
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
