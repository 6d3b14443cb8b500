package flow

import (
	"cmp"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// With cc.Periods and cc.PeriodsOnLoss, a receiver schedules a period on its link for each request.
// The grant's Extra is the wait until then in nanoseconds, since the ends' clocks differ.

// periodSlack makes a period longer than its packets take, which leaves room for the others.
const periodSlack = 1.05

// ownPeriod is the sender's state.
type ownPeriod struct {
	// scheduled says that it has asked for a period, and has not used it. That starts at startAt, or Never
	// until the grant has come.
	scheduled bool
	startAt   cc.Time
	// speculating ends with the first loss, or the grant.
	speculating bool
}

func (s *Sender) demandPeriod(now cc.Time, waiting Seq) {
	p, unsent := s.permit, s.board.Next()
	onLoss, lost := s.reserved.Granting == cc.PeriodsOnLoss, s.board.Lost() > 0 && !s.probe
	if p.scheduled && (s.board.Oldest() >= p.asked || now >= p.startAt && unsent >= p.asked && !lost) {
		p.scheduled = false
		if p.sendQueue.busyBy == p {
			p.sendQueue.busyUntil = now
		}
	}
	switch {
	case p.scheduled:
	case onLoss && lost && now < p.sendQueue.busyUntil: // a sender schedules one period at a time
		s.hold(min(p.sendQueue.busyUntil, now.Add(s.rtt.smoothed)))
		return
	case onLoss && lost, !onLoss && waiting > p.speculative:
		p.ownPeriod = ownPeriod{scheduled: true, startAt: cc.Never, speculating: true}
		p.asked = max(p.asked, unsent+min(waiting, MaxSpan, cmp.Or(Seq(s.reserved.Chain/s.cfg.Path.MTU), MaxSpan)))
		p.due, p.activeAt, p.retries = true, now, 0
	default:
		s.permitted, p.speculating = unsent+waiting, onLoss
		return
	}

	s.permitted, p.speculating = p.asked, p.speculating && !lost
	switch {
	case p.startAt == cc.Never:
		if !p.speculating {
			s.hold(cc.Never)
		}
		s.awaitAnswer(now)
	case now < p.startAt:
		s.hold(p.startAt)
	}
	if onLoss {
		// If this flow is closed meanwhile, the others go on soon after it would have looked again.
		p.sendQueue.busyBy, p.sendQueue.busyUntil = p, now.Add(s.probeWait())
		if p.startAt != cc.Never {
			p.sendQueue.busyUntil = max(p.startAt, now).Add(s.probeWait())
		}
	}
}

func (p *permit) takePeriod(now cc.Time, g Grant) {
	if p.scheduled && p.startAt == cc.Never && g.End >= p.asked {
		p.startAt, p.speculating = now.Add(min(time.Duration(g.Extra), maxHorizon)), false
	}
}

// A periodScheduler is the receiver's state.
type periodScheduler struct {
	*Reservation
	// scheduled ends the packets that have had a period. The grant for the last may leave at startAt.
	scheduled Seq
	startAt   cc.Time
}

func (b *periodScheduler) request(now cc.Time, r Request) {
	p := b.pool
	switch {
	case r.End <= b.scheduled:
	case now >= b.startAt:
		// The data comes a round trip after the grant. A flow cannot keep the link idle by claiming to be far.
		rtt := min(r.RTT, p.delay)
		start := max(now.Add(rtt), p.busyUntil)
		packets := min(r.End-min(max(b.scheduled, b.received), r.End), MaxSpan)
		p.limited = p.limited || start > now.Add(rtt)
		p.busyUntil = start.Add(min(p.linkRate().TimeFor(cc.Bytes(periodSlack*float64(packets)*float64(b.mtu))), maxHorizon))
		b.scheduled, b.startAt = r.End, start.Add(-rtt)
	case b.received >= b.scheduled:
		b.scheduled = r.End // speculation has left its last period unused
	}
}

func (b *periodScheduler) grant(now cc.Time) Grant {
	return Grant{b.scheduled, uint32(min(max(b.startAt.Sub(now), 0), maxHorizon))}
}

func (*periodScheduler) arrived(cc.Time)      {}
func (*periodScheduler) trimmed(cc.Time, Seq) {}
func (*periodScheduler) deadline() cc.Time    { return cc.Never }
func (*periodScheduler) expire(cc.Time)       {}
