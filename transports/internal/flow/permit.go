package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// smallAhead is what a flow asks for when small messages wait, of which its
	// engine can see only the first.
	smallAhead = 8
	// maxUnanswered requests are followed by a packet without permission. The loss timers
	// then find out what has become of the receiver.
	maxUnanswered = 4
)

// A permit is a sender's half of a reservation. Requests and grants name the packet
// that they end before, so any one makes up for those that were lost.
type permit struct {
	speculative    Seq
	granted, asked Seq

	// due says that a request is to be sent. The last request or progress was at
	// activeAt, and retryAt is Never unless the flow has run out of permission.
	due                 bool
	activeAt, retryAt   cc.Time
	retries, unanswered int

	// ordinary is the end of the packets that left without priority.
	ordinary Seq
	// unasked is the end of those that a large message may begin with.
	unasked Seq
	// holdsResends says that lost packets wait for permission too.
	holdsResends bool

	// sendQueue is shared with the device's other flows, to which this has given way so many times.
	sendQueue *sendQueue
	yields    int
	pulled
	ownPeriod
}

// Reserved returns the terms of a flow that needs its receiver's permission, or nil.
// Its engine then calls Schedule.Join, and Demand before Next, and sends what TakeRequest returns.
func (s *Sender) Reserved() *cc.Reserved { return s.reserved }

// Demand says how many new packets wait. If the first is a small message, it may
// go without permission although the rest may not.
func (s *Sender) Demand(now cc.Time, waiting Seq, firstIsSmall bool) {
	s.permit.holdsResends, s.permit.retryAt = false, cc.Never
	granting := s.reserved.Granting
	switch granting {
	case cc.Pulls:
		s.demandPulls(now, waiting)
	case cc.Periods, cc.PeriodsOnLoss:
		s.demandPeriod(now, waiting)
	default:
		s.demandChains(now, waiting, firstIsSmall)
	}
	if granting == cc.ShortestFirst || granting == cc.PeriodsOnLoss {
		s.giveWay(now, waiting)
	}
}

// hold lets nothing go before the next Demand, which is due by the given time.
func (s *Sender) hold(until cc.Time) {
	s.permitted, s.permit.holdsResends, s.permit.retryAt = s.board.Next(), true, min(s.permit.retryAt, until)
}

func (s *Sender) demandChains(now cc.Time, waiting Seq, firstIsSmall bool) {
	p, unsent := s.permit, s.board.Next()
	wanted, reach := unsent+min(waiting, MaxSpan), max(p.granted, s.board.Oldest())+p.speculative
	s.permitted = p.granted
	switch {
	case waiting == 0 || wanted <= p.granted:
		return
	case p.asked <= unsent && wanted <= reach:
		s.permitted = wanted
		return
	case firstIsSmall && unsent < reach:
		s.permitted = max(p.granted, unsent+1)
	case firstIsSmall:
		wanted = max(wanted, unsent+smallAhead)
	case s.reserved.Granting == cc.ShortestFirst && p.asked <= unsent:
		p.unasked = reach
	}
	s.permitted = max(s.permitted, p.unasked)
	p.ask(now, unsent, wanted)
	if unsent >= s.permitted {
		s.awaitAnswer(now)
	}
}

// ask has the receiver hear of more, once that is half of what it knows to be left.
func (p *permit) ask(now cc.Time, unsent, wanted Seq) {
	if wanted > p.asked && 3*p.asked <= 2*wanted+unsent {
		p.asked, p.due, p.activeAt = wanted, true, now
	}
}

// awaitAnswer repeats the request, in case it or its answer was lost.
func (s *Sender) awaitAnswer(now cc.Time) {
	p := s.permit
	retryAt := func() cc.Time {
		return p.activeAt.Add(min(s.probeWait()<<min(p.retries, maxBackoff), max(s.cfg.MaxTimeout, 3*s.rtt.smoothed)))
	}
	if now >= retryAt() {
		p.due, p.activeAt = true, now
		p.retries++
		p.unanswered++
	}
	if p.unanswered >= maxUnanswered && s.board.InFlight() == 0 {
		s.permitted, p.holdsResends = s.board.Next()+1, false
	}
	p.retryAt = retryAt()
}

// A Request asks for permission to send the packets before End.
type Request struct {
	End Seq
	// RTT is the least that the sender has seen, set-up included: a flow that starts
	// late may never find the queue empty.
	RTT time.Duration
}

// A Grant gives permission to send the packets before End. Extra is 0 for chains; see pulls.go and periods.go.
type Grant struct {
	End   Seq
	Extra uint32
}

// RequestsAreUrgent reports whether they take the class of speculative packets, which for periods is a low one.
func (s *Sender) RequestsAreUrgent() bool { return !usesPeriods(s.reserved.Granting) }

func usesPeriods(g cc.Granting) bool { return g == cc.Periods || g == cc.PeriodsOnLoss }

// TakeRequest returns the request to send, if one is due.
func (s *Sender) TakeRequest() (Request, bool) {
	due := s.permit.due
	s.permit.due = false
	return Request{s.permit.asked, min(s.rtt.least, s.cfg.Path.RTT)}, due
}

// Granted takes a grant. It returns false if the flow has no reservations, or neither
// asked for those packets nor sent them.
func (s *Sender) Granted(now cc.Time, g Grant) bool {
	p := s.permit
	if p == nil || g.End > max(p.asked, s.board.Next()) {
		return false
	}
	p.unanswered = 0
	switch granting := s.reserved.Granting; {
	case granting == cc.Pulls:
		p.takePulls(now, g)
	case usesPeriods(granting):
		p.takePeriod(now, g)
	case g.End > p.granted:
		p.granted, p.activeAt, p.retries = g.End, now, 0
	}
	return true
}

// Urgent reports whether the packet that leaves now is speculative, and takes the class of those.
// With chains that has priority. A large message's first chain does not, nor does a packet that
// would overtake others of its flow, which would then look lost.
func (s *Sender) Urgent(seq Seq) bool {
	p := s.permit
	if usesPeriods(s.reserved.Granting) {
		return p.speculating && !s.board.Packet(seq).Resent
	}
	if seq >= max(p.granted, p.unasked) && s.board.Oldest() >= p.ordinary {
		return true
	}
	p.ordinary = max(p.ordinary, seq+1)
	return false
}
