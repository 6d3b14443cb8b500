package group

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// Patience is counted in ticks, not measured, so that a pause of the sender's own
// is held against nobody.
const strikesOut = 4

// lag is how far a member is behind the others. The sender's mu guards it.
type lag struct {
	// owed is the weight of the settled calls that it has not answered.
	owed      int64
	owedCalls int
	// strikes counts the ticks in a row at which it trailed, and seen is what it had
	// answered at the last.
	strikes int
	seen    uint64
}

func (l *connection) owes(c *Call) bool { return l.answered < c.number && c.number < l.end }

// evictLaggards bounds the memory that is held for calls that have been settled. One call
// alone evicts nobody, however large.
func (s *Sender) evictLaggards() {
	for l := range s.connections {
		if l.owed > s.cfg.MaxLagBytes && l.owedCalls > 1 {
			s.down(l, fmt.Errorf("%w: it was more than %d bytes behind (rpc.MaxLag)", mcast.ErrEvicted, s.cfg.MaxLagBytes))
		}
	}
}

// reweigh counts a change in the replies that a call's listener holds.
func (s *Sender) reweigh(c *Call, growth int64) {
	if growth == 0 {
		return
	}
	c.weight += growth
	if !c.settled() {
		return
	}
	// An eviction changes the weight again, so all must be charged before the first.
	for l := range s.connections {
		if l.owes(c) {
			l.owed += growth
		}
	}
	s.evictLaggards()
}

func (l *lag) repay(c *Call) {
	if c.settled() {
		l.owed -= c.weight
		l.owedCalls--
	}
}

// keepTicking runs tick for as long as the log holds calls.
func (s *Sender) keepTicking() {
	if s.ticking || s.log.Len() == 0 {
		return
	}
	s.ticking = true
	if period := min(s.cfg.Patience, s.cfg.MaxLagTime) / strikesOut; s.ticker == nil {
		s.ticker = time.AfterFunc(period, s.tick)
	} else {
		s.ticker.Reset(period)
	}
}

func (s *Sender) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.connections {
		s.judge(l)
	}
	if t := s.feed; t != nil && t.stalled() {
		s.dropFeed(fmt.Errorf("the feed delivered nothing for %v", s.cfg.Patience))
	} else if t != nil {
		s.considerSurvey(t)
	}
	s.trim()
	s.ticking = false
	s.keepTicking()
}

// judge moves a member to unicast, or evicts it, if it has long trailed. It trails
// while the others can do without it, and it either makes no progress or is what
// fills the feed's window.
func (s *Sender) judge(l *connection) {
	stuck, owed := l.seen == l.answered, s.oldestOwed(l)
	l.seen = l.answered
	if owed == nil && !s.delays(l) {
		l.strikes = 0
		return
	}
	l.strikes++
	if !stuck && (!l.shared || !s.blocks(l)) {
		l.strikes = 0
	}
	switch {
	case owed != nil && time.Since(owed.settledAt) > s.cfg.MaxLagTime:
		s.down(l, fmt.Errorf("%w: it was more than %v behind (rpc.MaxLag)", mcast.ErrEvicted, s.cfg.MaxLagTime))
	case l.shared && l.strikes >= strikesOut:
		s.expel(l, fmt.Errorf("it held the others back for %v", s.cfg.Patience))
	}
}

// oldestOwed returns the first settled call that l has not answered, or nil.
func (s *Sender) oldestOwed(l *connection) *Call {
	for n := l.answered + 1; l.owedCalls > 0 && n < s.next; n++ {
		if c := s.call(n); c.settled() {
			return c
		}
	}
	return nil
}

// delays reports whether l keeps a call off the feed that the others could settle.
func (s *Sender) delays(l *connection) bool {
	if !l.shared || !s.blocks(l) {
		return false
	}
	free := 0
	for other := range s.connections {
		if !other.draining() && (!other.shared || !s.blocks(other)) {
			free++
		}
	}
	for n := s.feed.next; n < s.next; n++ {
		if s.call(n).quorum <= free {
			return true
		}
	}
	return false
}

// expel takes a member off the feed, or keeps it off the next, for a while.
func (s *Sender) expel(l *connection, cause error) {
	if l.shared {
		s.dropFeed(fmt.Errorf("%s left the feed: %w", l.member.target, cause))
	}
	l.member.shun(time.Now())
	if l.member.connection == l && !l.draining() {
		l.member.cause = cause
	}
}

// fit reports whether a member could join a feed now.
func (l *connection) fit() bool {
	return !l.draining() && l.strikes <= 1 && (l.owed < feedWindow/2 || l.owedCalls == 1) && time.Now().After(l.member.shunnedUntil)
}
