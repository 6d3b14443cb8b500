package flow

import (
	"cmp"
	"maps"
	"math/bits"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// firstBudget stands in for a budget until a rate has been measured.
	firstBudget = 64 << 10
	// spareBudget, in packets, keeps a slow link busy and lets a measured rate grow.
	spareBudget = 4
	// chainsPerBudget sets the default chain.
	chainsPerBudget = 16
	// A grant lapses when nothing comes for this many turnarounds.
	lapseAfter = 4
	// maxHorizon bounds the round trip that a peer may claim.
	maxHorizon = time.Second
)

// A Schedule shares a device's link among the flows that reserve it. It grants them
// chains of packets in turn, for as long as what was granted and has not arrived fits
// in a budget. Arrivals thus clock the grants, and the link's rate need not be known.
// Flows may ask for pulls or periods instead. The zero value is ready.
type Schedule struct {
	// Peers choose their own terms, and on the wrong ones a flow would hold the budget
	// for as long as it liked. So only flows on the same terms share one.
	pools   map[terms]*pool
	senders sendQueue
}

// terms are the part of a cc.Reserved that concerns the receiver.
type terms struct {
	window, chain cc.Bytes
	delay         time.Duration
	granting      cc.Granting
	rate          cc.Rate
	// speculative is in packets, and 0 where the receiver has no use for it.
	speculative Seq
}

// A pool is the budget of the flows on the same terms.
type pool struct {
	terms
	// reservations counts those that are not closed.
	reservations int

	waiting grantQueue
	// load is the sum of the reservations' claims, and holders how many have one.
	load    float64
	holders int
	// A new era voids all claims. activeAt is the last grant, or use of one.
	era      int
	activeAt cc.Time

	// peak is the rate at which the link delivers. It is measured from since on, and
	// falls only in a time in which the budget held a flow back.
	peak    cc.Rate
	since   cc.Time
	arrived cc.Bytes
	limited bool

	// These are for pulls and for periods.
	pulls     pullPacer
	busyUntil cc.Time
}

// A scheduler gives permission by the clock, in place of chains.
type scheduler interface {
	request(now cc.Time, r Request)
	arrived(now cc.Time)
	trimmed(now cc.Time, seq Seq)
	grant(now cc.Time) Grant
	deadline() cc.Time
	expire(now cc.Time)
}

// A Reservation is a receiver's half of a reservation.
type Reservation struct {
	pool *pool
	mtu  cc.Bytes
	wake func()
	// horizon is how long a grant may take to come back as data.
	horizon time.Duration

	// Invariant: frontier <= granted <= wanted.
	frontier, granted, wanted Seq
	// claim is the share of its budget that the flow holds. Flows from further away
	// have larger budgets, and so claim less with the same bytes.
	claim float64
	era   int
	// recent is what arrived in about the last turnaround, as of activeAt.
	recent   float64
	activeAt cc.Time

	due, enqueued, lapsed, closed bool

	// With a scheduler, received counts the packets that have arrived, in any order.
	scheduler scheduler
	received  Seq
}

// Join adds both halves of a connection whose sender is Reserved. When there is a grant to
// take, or an earlier deadline, wake is called.
func (s *Schedule) Join(sender *Sender, wake func()) *Reservation {
	sender.permit.sendQueue = &s.senders
	return s.reserve(sender.reserved, sender.cfg.Path.MTU, wake)
}

func (s *Schedule) reserve(r *cc.Reserved, mtu cc.Bytes, wake func()) *Reservation {
	t := terms{window: r.Window, chain: r.Chain, delay: r.Delay, granting: r.Granting, rate: r.Rate}
	if r.Granting == cc.ShortestFirst || r.Granting == cc.Pulls {
		t.speculative = max(Seq((r.Speculative+mtu-1)/mtu), 1)
	}
	p := s.pools[t]
	if p == nil {
		if s.pools == nil {
			s.pools = map[terms]*pool{}
		}
		// An unused pool stays until now, to keep its rate for the next flow.
		maps.DeleteFunc(s.pools, func(_ terms, p *pool) bool { return p.reservations == 0 })
		p = &pool{terms: t}
		s.pools[t] = p
	}
	p.reservations++
	b := &Reservation{pool: p, mtu: mtu, wake: wake, horizon: max(t.delay, time.Microsecond)}
	if r.Granting == cc.Pulls {
		b.scheduler = &puller{Reservation: b}
	} else if usesPeriods(r.Granting) {
		b.scheduler = &periodScheduler{Reservation: b}
	}
	return b
}

// Request takes a request, and reports whether a well-behaved sender could have
// made it. Each is answered, so that a grant that was lost is repeated.
func (b *Reservation) Request(now cc.Time, r Request) bool {
	if r.End > b.frontier+2*MaxSpan+smallAhead {
		return false
	}
	b.horizon = max(b.pool.delay, min(r.RTT+r.RTT/4, maxHorizon), time.Microsecond)
	if p := b.pool; p.peak == 0 {
		p.peak, p.since = cc.RateOf(firstBudget, b.horizon), now
	}
	if b.scheduler != nil {
		b.due = true
		b.scheduler.request(now, r)
		b.wake()
		return true
	}
	// Those that hold the budget may be more patient than this flow, at their own word.
	if p := b.pool; now.Sub(p.activeAt) >= lapseAfter*min(b.turnaround(), 8*b.horizon) {
		p.era, p.load, p.holders = p.era+1, 0, 0
	}
	if b.wanted == b.frontier {
		b.recent = float64(b.budget())
	}
	b.wanted, b.due = max(b.wanted, r.End), true
	b.wake()
	b.update(now)
	return true
}

// Arrived is told of each packet of size bytes, after r was.
func (b *Reservation) Arrived(now cc.Time, r *Receiver, size int) {
	b.pool.measure(now, cc.Bytes(size), b.horizon)
	if b.scheduler != nil {
		b.frontier, b.received = r.frontier, r.count()
		b.scheduler.arrived(now)
		return
	}
	if b.granted > b.frontier {
		b.pool.activeAt = now
	}
	turnaround := b.turnaround()
	b.recent = b.recent*float64(turnaround)/float64(turnaround+now.Sub(b.activeAt)) + float64(size)
	b.release()
	b.frontier, b.activeAt, b.lapsed = r.frontier, now, false
	b.granted, b.wanted = max(b.granted, b.frontier), max(b.wanted, b.frontier)
	b.update(now)
}

// Trimmed is told of each packet that arrives without its payload.
func (b *Reservation) Trimmed(now cc.Time, seq Seq) {
	if b.scheduler != nil && seq < b.frontier+MaxSpan {
		b.scheduler.trimmed(now, seq)
	}
}

// TakeGrant returns the grant to send, if one is due.
func (b *Reservation) TakeGrant(now cc.Time) (Grant, bool) {
	due := b.due
	b.due = false
	if due && b.scheduler != nil {
		return b.scheduler.grant(now), true
	}
	return Grant{End: b.granted}, due
}

// Deadline is when to call Expire.
func (b *Reservation) Deadline() cc.Time {
	if b.scheduler != nil {
		return b.scheduler.deadline()
	}
	if b.claim == 0 {
		return cc.Never
	}
	return b.activeAt.Add(lapseAfter * b.turnaround())
}

// Expire gives others the share of a sender that does not use it. Its grants still
// hold, and it gets no more until it sends.
func (b *Reservation) Expire(now cc.Time) {
	if now >= b.Deadline() {
		b.lapsed = b.scheduler == nil
		b.update(now)
	}
}

// Close gives up the flow's share.
func (b *Reservation) Close(now cc.Time) {
	if !b.closed {
		b.pool.reservations--
	}
	b.closed, b.due = true, false
	b.update(now)
}

func (b *Reservation) budget() cc.Bytes { return b.budgetFor(b.horizon) }

func (b *Reservation) budgetFor(d time.Duration) cc.Bytes {
	return cmp.Or(b.pool.window, b.pool.peak.BytesIn(d)+spareBudget*b.mtu)
}

// turnaround is how long a grant takes to come back as data when the link is busy.
func (b *Reservation) turnaround() time.Duration {
	if b.pool.peak == 0 {
		return b.horizon
	}
	return max(b.horizon, min(b.pool.peak.TimeFor(b.budget()), maxHorizon))
}

// chain does not depend on the flow's round trip, so that turns are equal.
func (b *Reservation) chain() Seq {
	return Seq(max(cmp.Or(b.pool.chain, b.budgetFor(b.pool.delay)/chainsPerBudget)/b.mtu, 1))
}

func (b *Reservation) held() float64 { return float64(b.granted-b.frontier) * float64(b.mtu) }

// eligible keeps a flow that something else slows from hoarding the budget.
func (b *Reservation) eligible() bool {
	most := max(1.5*b.recent, float64(spareBudget*b.mtu)/float64(max(b.pool.holders, 1)))
	return b.wanted > b.granted && !b.lapsed && !b.closed && b.held() <= most
}

// update brings the pool up to date with b, and grants what then fits.
func (b *Reservation) update(now cc.Time) {
	if b.scheduler != nil {
		b.scheduler.expire(now)
		return
	}
	p := b.pool
	for b.settle(); p.waiting.count > 0 && p.load < 1; {
		next := p.waiting.pop()
		next.enqueued = false
		if next.claim > 0 && next.era != p.era {
			next.release()
		}
		if next.eligible() {
			next.grant(now)
		}
	}
	p.limited = p.limited || p.waiting.count > 0
}

func (b *Reservation) grant(now cc.Time) {
	if b.granted == b.frontier {
		b.activeAt = now
	}
	b.pool.activeAt = now
	b.granted, b.due = min(b.granted+b.chain(), b.wanted), true
	b.settle()
	b.wake()
}

// settle renews the flow's claim, and its place in the queue.
func (b *Reservation) settle() {
	p := b.pool
	b.release()
	if b.granted > b.frontier && !b.lapsed && !b.closed {
		b.claim = b.held() / float64(b.budget())
		p.load, p.holders = p.load+b.claim, p.holders+1
	}
	if !b.enqueued && b.eligible() {
		b.enqueued = true
		p.waiting.push(b)
	}
}

// release takes back the flow's claim. If that is of an earlier era, it has lapsed.
func (b *Reservation) release() {
	p := b.pool
	if b.claim > 0 && b.era == p.era {
		p.load, p.holders = p.load-b.claim, p.holders-1
	} else if b.claim > 0 {
		b.lapsed = true
	}
	b.claim, b.era = 0, p.era
	if p.holders == 0 {
		p.load = 0 // whatever rounding has left
	}
}

// linkRate is the one that was given. A measured one is taken higher, so that it can grow.
func (p *pool) linkRate() cc.Rate {
	return cmp.Or(p.rate, p.peak*5/4, cc.RateOf(firstBudget, max(p.delay, time.Microsecond)))
}

// count is the number of packets that have arrived.
func (r *Receiver) count() Seq {
	count := r.expected
	for seq := r.expected; seq < r.frontier; seq += 8 {
		count += Seq(bits.OnesCount8(r.arrived.eight(seq)))
	}
	return count
}

func (p *pool) measure(now cc.Time, size cc.Bytes, horizon time.Duration) {
	if p.peak == 0 {
		return // nobody has asked yet
	}
	p.arrived += size
	elapsed := now.Sub(p.since)
	if elapsed >= horizon && p.limited {
		p.peak = max(p.peak*15/16, 1)
	}
	p.peak = max(p.peak, cc.RateOf(p.arrived, max(elapsed, horizon)))
	if elapsed >= horizon {
		p.since, p.arrived, p.limited = now, 0, false
	}
}
