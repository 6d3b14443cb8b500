package rpc

import (
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// replyCost is about what a parcel takes besides its message.
	replyCost = 5 << 10
	// Replies that cost up to smallReply take no lock. A connection has ownReplies for
	// them whatever others hold, and borrows more from the budgets by the replyLoan.
	smallReply = 32 << 10
	ownReplies = 64 << 10
	replyLoan  = 256 << 10
	// A connection gets one of replyShares, so a client that stops reading stalls no other.
	replyShares = 2
)

// A replyRoom bounds the replies that one client has yet to take. Without it, small
// requests for large replies could fill the server.
//
// A reply that finds no room waits, but has its memory already. So room for a large one
// is booked before its handler runs.
type replyRoom struct {
	server      *Server
	own, shared *mem.Budget
	// closed is closed when the connection has ended.
	closed chan struct{}
	sealed bool
	// These are signalled when a small reply leaves while there are claims. Streams have
	// their own, since one that never fits would swallow the signal.
	freed, freedForStreams chan struct{}

	// small is the cost of the small replies, and borrowed what has been taken for them.
	// large is the cost of the others.
	small, borrowed, large atomic.Int64
	// pinned is the size of the requests that are held until the client does something.
	pinned atomic.Int64
	// left counts what has left borrowed room, large and pinned.
	left atomic.Int64
	// waiting is the cost of the replies that have no room. claims counts them and the
	// parked calls, and sharedClaims those of either that wait for other connections.
	waiting              atomic.Int64
	claims, sharedClaims atomic.Int32

	bookings
}

func (r *replyRoom) init(s *Server, sealed bool) {
	r.own, r.shared, r.closed = mem.NewBudget(s.cfg.maxMemory/replyShares), s.replies, make(chan struct{})
	r.server, r.sealed, r.freed, r.freedForStreams = s, sealed, make(chan struct{}, 1), make(chan struct{}, 1)
	r.own.OnShortage(s.warden.wake)
}

// close ends the waits, and the bookings, which no warden will come back for.
func (r *replyRoom) close() {
	close(r.closed)
	for range r.booked {
		r.lapse()
	}
}

// A ticket records what a parcel holds of its room.
type ticket struct {
	room                 *replyRoom
	small, large, pinned int64
}

// take waits for room for p, which is streamed unless it is a call's last message. It
// returns false if the connection ends first, or the channel of unwanted is closed.
func (r *replyRoom) take(p *parcel, method *replyGauge, b *booking, streamed bool, unwanted func() <-chan struct{}) bool {
	cost, booked := int64(replyCost+len(p.out.Header)+p.size), r.redeem(b)
	if r.sealed || streamed && p.refers {
		cost += int64(p.size) // it may be copied, and p keeps the original
	}
	if p.size > 0 { // a bare status says nothing of the next reply
		method.record(cost, r.server)
	}
	p.ticket.room = r
	from := fromBudgets
	switch {
	case cost <= booked:
		r.give(booked - cost)
	case cost <= smallReply && r.takeSmall(cost, streamed):
		r.give(booked)
		from = fromSmall
	case !r.tryTake(cost - booked):
		r.give(booked)
		from = r.awaitReply(cost, streamed, unwanted())
	}
	switch from {
	case fromSmall:
		p.ticket.small = cost
	case fromBudgets:
		p.ticket.large = cost
		r.addLarge(cost)
	case fromNowhere:
		return false
	}
	return true
}

func (r *replyRoom) addLarge(n int64) {
	r.large.Add(n)
	r.server.largeReplies.Add(n)
}

func (r *replyRoom) takeSmall(cost int64, streamed bool) bool {
	for !r.fitSmall(cost, streamed) {
		if !r.borrow() {
			return false
		}
	}
	return true
}

// smallRoom is the most that small replies may cost without a new loan.
func (r *replyRoom) smallRoom(streamed bool) int64 {
	room := ownReplies + r.borrowed.Load()
	if streamed {
		room -= smallReply // streams that nobody reads leave room for other calls
	}
	return room
}

// hasSmall reports whether a call's last message would fit, and takes nothing.
func (r *replyRoom) hasSmall(cost int64) bool { return r.small.Load()+cost <= r.smallRoom(false) }

// fitSmall is takeSmall without a new loan.
func (r *replyRoom) fitSmall(cost int64, streamed bool) bool {
	for {
		small := r.small.Load()
		if small+cost > r.smallRoom(streamed) {
			return false
		}
		if r.small.CompareAndSwap(small, small+cost) {
			return true
		}
	}
}

func (r *replyRoom) borrow() bool {
	ok := r.tryTake(replyLoan)
	if ok {
		r.borrowed.Add(replyLoan)
	}
	return ok
}

// pin counts a request that is held until p has left.
func (r *replyRoom) pin(p *parcel, size int) {
	p.ticket.room, p.ticket.pinned = r, int64(size)
	r.pinned.Add(int64(size))
}

func (r *replyRoom) unpin(size int64) {
	r.pinned.Add(-size)
	r.left.Add(size)
}

func (t *ticket) release() {
	r := t.room
	if t.pinned > 0 {
		r.unpin(t.pinned)
	}
	if t.large > 0 {
		r.addLarge(-t.large)
		r.left.Add(t.large)
		r.give(t.large)
	}
	if t.small > 0 {
		if r.small.Add(-t.small); r.borrowed.Load() > 0 {
			r.left.Add(t.small)
		}
		if r.claims.Load() > 0 {
			signal(r.freed)
			signal(r.freedForStreams)
		}
	}
	if r != nil && r.borrowed.Load() > 0 {
		r.repay() // also after a large reply, whose call may have borrowed for a small one
	}
	*t = ticket{}
}

// repay gives back the loans that are no longer needed.
func (r *replyRoom) repay() {
	for {
		borrowed := r.borrowed.Load()
		if borrowed == 0 || r.small.Load() > ownReplies-smallReply+borrowed-replyLoan {
			return
		}
		if r.borrowed.CompareAndSwap(borrowed, borrowed-replyLoan) {
			r.give(replyLoan)
		}
	}
}

func (r *replyRoom) tryTake(n int64) bool {
	if !r.own.TryTake(n) {
		return false
	}
	ok := r.shared.TryTake(n)
	if !ok {
		r.own.Return(n)
	}
	return ok
}

func (r *replyRoom) give(n int64) {
	if n > 0 {
		r.shared.Return(n)
		r.own.Return(n)
	}
}
