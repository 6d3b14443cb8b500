package group

import (
	"fmt"
	"runtime"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A member lags by the settled calls that it has yet to answer. The log holds those for it, and
// the other members' replies too.

func (l *connection) owes(c *Call) bool { return l.answered < c.number && c.number < l.limit }

func (l *connection) owe(c *Call) {
	l.owed += c.weight
	l.owedCalls++
}

func (l *connection) repay(c *Call) {
	if c.settled() {
		l.owed -= c.weight
		l.owedCalls--
	}
}

// grow counts a reply that a call in the log holds.
func (s *Sender) grow(c *Call, size int64) {
	c.weight, s.held = c.weight+size, s.held+size
	for l := range s.connections {
		if c.settled() && l.owes(c) {
			l.owed += size
		}
	}
}

// lag is the age of the first settled call that the member has not answered, or 0.
func (l *connection) lag() time.Duration {
	s := l.sender
	for n := l.answered + 1; l.owedCalls > 0 && n < s.next; n++ {
		if c := s.call(n); c.settled() {
			return c.age()
		}
	}
	return 0
}

// evictLaggards bounds the memory that is held for settled calls. One call alone evicts nobody,
// however large.
func (s *Sender) evictLaggards() {
	for l := range s.connections {
		if l.owed > s.cfg.MaxLagBytes && l.owedCalls > 1 {
			s.evict(l, fmt.Sprint(s.cfg.MaxLagBytes, " bytes"))
		}
	}
}

func (s *Sender) evict(l *connection, bound any) {
	l.member.evictions++
	s.down(l, fmt.Errorf("%w: it was more than %v behind (rpc.MaxLag)", mcast.ErrEvicted, bound))
}

// keepTicking applies the bound on lag in time, for as long as the log holds calls.
func (s *Sender) keepTicking() {
	if s.ticking {
		return
	}
	s.ticking = true
	s.workers.Go(func() {
		for more := true; more; {
			sleep(s.life, min(s.cfg.MaxLagTime/4, time.Second/8))
			more = s.tick()
		}
	})
}

func (s *Sender) tick() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.connections {
		if l.lag() > s.cfg.MaxLagTime {
			s.evict(l, s.cfg.MaxLagTime)
		}
	}
	for s.trim() {
		s.mu.Unlock()
		runtime.Gosched() // callers get their turn in between
		s.mu.Lock()
	}
	s.ticking = s.log.Len() > 0
	return s.ticking
}
