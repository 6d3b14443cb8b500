package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
)

// With cc.Pulls, a grant allows one more transmission, either of a new packet or of one that was
// trimmed. So it has the end of the new packets that could go if nothing had been trimmed, and as
// its Extra the number that were. Resends of packets that vanished need no pull.

// pulled is the sender's state.
type pulled struct {
	// trims is the Extra of the best grant. paid counts the resends of trimmed packets, out of resends.
	trims, paid uint32
	resends     uint64
}

func (s *Sender) demandPulls(now cc.Time, waiting Seq) {
	p, unsent := s.permit, s.board.Next()
	owed := uint32(s.stats.Trims) - p.paid
	paying := uint32(min(uint64(owed), s.stats.Retransmissions-p.resends))
	p.paid, p.resends, owed = p.paid+paying, s.stats.Retransmissions, owed-paying

	wanted := unsent + min(waiting, MaxSpan)
	if p.asked <= unsent {
		p.unasked = s.board.Oldest() + p.speculative
	}
	if wanted > p.unasked {
		p.ask(now, unsent, wanted)
	}
	s.permitted = p.unasked
	if int64(p.granted-unsent)+int64(int32(p.trims-p.paid)) > 0 {
		s.permitted = max(p.unasked, unsent+1)
		return
	}
	p.holdsResends = owed > 0 && s.board.Lost() > 0
	if p.holdsResends || waiting > 0 && unsent >= s.permitted {
		p.asked = max(p.asked, unsent)
		s.awaitAnswer(now)
	}
}

func (p *permit) takePulls(now cc.Time, g Grant) {
	if int64(g.End-p.granted)+int64(int32(g.Extra-p.trims)) > 0 {
		p.granted, p.trims, p.activeAt, p.retries = g.End, g.Extra, now, 0
	}
}

// A pullPacer releases the pulls of a pool's flows in turn, at the rate of full packets on the link.
type pullPacer struct {
	waiting ring.Queue[*puller]
	// nextAt is when the next may leave, in nanoseconds, and timerOwner the flow that is woken then.
	nextAt     float64
	timerOwner *puller
}

// A puller is the receiver's state.
type puller struct {
	*Reservation
	// allowed counts the transmissions that the sender may have made, and trims those that were trimmed.
	allowed, trims Seq
	queued         bool
}

func (b *puller) request(now cc.Time, r Request) {
	if b.allowed >= b.wanted+b.trims { // the sender has begun with a window that it did not ask for
		b.allowed = max(b.allowed, min(b.received+b.pool.speculative, r.End)+b.trims)
	}
	b.wanted = max(b.wanted, r.End)
	b.pull(now)
}

func (b *puller) arrived(now cc.Time) { b.saw(now, b.frontier) }

func (b *puller) trimmed(now cc.Time, seq Seq) {
	b.trims++
	b.saw(now, seq+1)
}

// saw is told that the packets before end have been sent. Those that were not asked for took no pull.
func (b *puller) saw(now cc.Time, end Seq) {
	if end > b.wanted {
		b.allowed, b.wanted = b.allowed+end-b.wanted, end
	}
	b.allowed = max(b.allowed, b.received+b.trims)
	b.pull(now)
}

func (b *puller) grant(cc.Time) Grant { return Grant{b.allowed - b.trims, uint32(b.trims)} }

func (b *puller) wantsPull() bool {
	return !b.closed && b.allowed < min(b.wanted, b.received+b.pool.speculative)+b.trims
}

func (b *puller) enqueue() {
	if !b.queued && b.wantsPull() {
		b.queued = true
		b.pool.pulls.waiting.Push(b)
	}
}

// pull releases all that are due, whichever flows they are for.
func (b *puller) pull(now cc.Time) {
	pacer := &b.pool.pulls
	if pacer.waiting.Len() == 0 {
		pacer.nextAt = max(pacer.nextAt, float64(now))
	}
	b.enqueue()
	for pacer.waiting.Len() > 0 && (cc.Time(pacer.nextAt) <= now || !(*pacer.waiting.At(0)).wantsPull()) {
		next := pacer.waiting.Pop()
		next.queued = false
		if next.wantsPull() {
			next.allowed, next.due = next.allowed+1, true
			pacer.nextAt += float64(next.mtu) / float64(b.pool.linkRate()) * float64(time.Second)
			next.enqueue()
			next.wake()
		}
	}
	switch owner := pacer.timerOwner; {
	case pacer.waiting.Len() == 0:
		pacer.timerOwner = nil
	case owner == nil || owner.closed:
		pacer.timerOwner = *pacer.waiting.At(0)
		pacer.timerOwner.wake()
	}
	b.pool.limited = b.pool.limited || pacer.waiting.Len() > 0
}

func (b *puller) deadline() cc.Time {
	if pacer := &b.pool.pulls; pacer.timerOwner == b {
		return cc.Time(pacer.nextAt)
	}
	return cc.Never
}

func (b *puller) expire(now cc.Time) { b.pull(now) }
