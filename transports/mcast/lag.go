package mcast

import (
	"fmt"
	"time"
)

// Patience is counted in ticks, not measured, so that a pause of the sender's own
// is held against nobody.
const strikesOut = 4

// lag is how far a member is behind the others. The sender's mu guards it.
type lag struct {
	// owed is the cost of the settled calls that it has not answered.
	owed      int64
	owedCalls int
	// strikes counts the ticks in a row at which it trailed, and seen is what it had
	// answered at the last.
	strikes int
	seen    uint64
	// It is kept off feeds until shunnedUntil. sharedAt is when it last joined one.
	shunnedUntil, sharedAt time.Time
	shun                   backoff
}

// charge counts a call that has been settled without l. One call alone evicts
// nobody, however large.
func (s *Sender) charge(l *line, c *Call) {
	l.owed += c.cost()
	if l.owedCalls++; l.owed > s.cfg.MaxLagBytes && l.owedCalls > 1 {
		s.down(l, fmt.Errorf("%w: it was more than %d bytes behind (rpc.MaxLag)", ErrEvicted, s.cfg.MaxLagBytes))
	}
}

func (l *lag) repay(c *Call) {
	if c.settled() {
		l.owed -= c.cost()
		l.owedCalls--
	}
}

// keepTicking runs tick for as long as calls are unanswered.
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
	for l := range s.lines {
		s.judge(l)
	}
	if t := s.trunk; t != nil && t.stalled() {
		s.dropTrunk(fmt.Errorf("the feed delivered nothing for %v", s.cfg.Patience))
	}
	s.ticking = false
	s.keepTicking()
}

// judge moves a member to unicast, or evicts it, if it has long trailed. It trails
// while the oldest call that it owes has been settled without it, and it either
// makes no progress or is what fills the feed's window.
func (s *Sender) judge(l *line) {
	stuck, oldest := l.seen == l.answered, l.answered+1
	if l.seen = l.answered; oldest == s.next || !s.call(oldest).settled() {
		l.strikes = 0
		return
	}
	if l.strikes++; !stuck && (!l.shared || !s.blocks(l)) {
		l.strikes = 0
	}
	switch {
	case time.Since(s.call(oldest).settledAt) > s.cfg.MaxLagTime:
		s.down(l, fmt.Errorf("%w: it was more than %v behind (rpc.MaxLag)", ErrEvicted, s.cfg.MaxLagTime))
	case l.shared && l.strikes >= strikesOut:
		s.expel(l, fmt.Errorf("it held the others back for %v", s.cfg.Patience))
	}
}

// expel takes a member off the trunk, or keeps it off the next, for a while.
func (s *Sender) expel(l *line, cause error) {
	var lasted time.Duration
	if l.shared {
		lasted = time.Since(l.sharedAt)
		s.dropTrunk(fmt.Errorf("%s left the feed: %w", l.seat.target, cause))
	}
	if l.shunnedUntil = time.Now().Add(l.shun.after(lasted)); l.seat.line == l && !l.draining() {
		l.seat.cause = cause
	}
}

// fit reports whether a member could join a feed now.
func (l *line) fit() bool {
	return !l.draining() && l.strikes <= 1 && (l.owed < feedWindow/2 || l.owedCalls == 1) && time.Now().After(l.shunnedUntil)
}
