package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	// smallAhead is what a flow asks for when small messages wait, of which its
	// engine can see only the first.
	smallAhead = 8
	// maxUnanswered requests are followed by a packet without leave. The loss timers
	// then find out what has become of the receiver.
	maxUnanswered = 4
)

// A permit is a sender's half of a reservation. Requests and grants name the packet
// that they end before, so any one makes up for those that were lost.
type permit struct {
	speculative    Seq
	granted, asked Seq

	// due says that a request is to be sent. The last request or progress was at
	// activeAt, and retryAt is Never unless the flow has run out of leave.
	due                 bool
	activeAt, retryAt   cc.Time
	retries, unanswered int

	// ordinary is the end of the packets that left without priority.
	ordinary Seq
}

// Reserved returns the terms of a flow that needs its receiver's leave, or nil.
// Its engine then calls Demand before Next, and sends what TakeRequest returns.
func (s *Sender) Reserved() *cc.Reserved { return s.reserved }

// Demand says how many new packets wait. If the first is a small message, it may
// go without leave although the rest may not.
func (s *Sender) Demand(now cc.Time, waiting Seq, firstIsSmall bool) {
	p, unsent := s.permit, s.board.Next()
	wanted, reach := unsent+min(waiting, MaxSpan), max(p.granted, s.board.Oldest())+p.speculative
	s.permitted, p.retryAt = p.granted, cc.Never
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
	}
	// The receiver hears of more once that is half of what it knows to be left.
	if wanted > p.asked && 3*p.asked <= 2*wanted+unsent {
		p.asked, p.due, p.activeAt = wanted, true, now
	}
	if unsent >= s.permitted {
		s.awaitGrant(now)
	}
}

// awaitGrant repeats the request, in case it or its answer was lost.
func (s *Sender) awaitGrant(now cc.Time) {
	p := s.permit
	retryAt := func() cc.Time {
		return p.activeAt.Add(min(s.probeWait()<<min(p.retries, maxBackoff), max(s.cfg.MaxTimeout, 3*s.rtt.smoothed)))
	}
	if now >= retryAt() {
		p.due, p.activeAt = true, now
		p.retries++
		p.unanswered++
		if p.unanswered >= maxUnanswered && s.board.Oldest() == s.board.Next() {
			p.granted = s.board.Next() + 1
			s.permitted = p.granted
		}
	}
	p.retryAt = retryAt()
}

// A Request asks for leave to send the packets before End.
type Request struct {
	End Seq
	// RTT is the least that the sender has seen, set-up included: a flow that starts
	// late may never find the queue empty.
	RTT time.Duration
}

// TakeRequest returns the request to send, if one is due.
func (s *Sender) TakeRequest() (Request, bool) {
	due := s.permit.due
	s.permit.due = false
	return Request{s.permit.asked, min(s.rtt.least, s.cfg.Path.RTT)}, due
}

// Granted reports leave to send the packets before end. It returns false if the
// flow has no reservations, or neither asked for those packets nor sent them.
func (s *Sender) Granted(now cc.Time, end Seq) bool {
	p := s.permit
	if p == nil || end > max(p.asked, s.board.Next()) {
		return false
	}
	p.unanswered = 0
	if end > p.granted {
		p.granted, p.activeAt, p.retries = end, now, 0
	}
	return true
}

// Urgent reports whether the packet that leaves now is speculative, and may have
// priority. It may not if it would overtake others of its flow, which would then
// look lost.
func (s *Sender) Urgent(seq Seq) bool {
	p := s.permit
	if seq >= p.granted && s.board.Oldest() >= p.ordinary {
		return true
	}
	p.ordinary = max(p.ordinary, seq+1)
	return false
}
