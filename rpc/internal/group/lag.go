package group

import (
	"fmt"
	"runtime"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A member lags by the settled calls that it has yet to answer. The log holds those for it, and
// the other members' replies too.

func (conn *connection) owes(c *Call) bool { return conn.answered < c.number && c.number < conn.limit }

func (conn *connection) owe(c *Call) {
	conn.owed += c.weight
	conn.owedCalls++
}

func (conn *connection) repay(c *Call) {
	if c.settled() {
		conn.owed -= c.weight
		conn.owedCalls--
	}
}

// grow counts a reply that a call in the log holds.
func (s *Sender) grow(c *Call, size int64) {
	c.weight, s.held = c.weight+size, s.held+size
	for conn := range s.connections {
		if c.settled() && conn.owes(c) {
			conn.owed += size
		}
	}
}

// lag is the age of the first settled call that the member has not answered, or 0.
func (conn *connection) lag() time.Duration {
	s := conn.sender
	for n := conn.answered + 1; conn.owedCalls > 0 && n < s.next; n++ {
		if c := s.call(n); c.settled() {
			return c.age()
		}
	}
	return 0
}

// evictLaggards bounds the memory that is held for settled calls. One call alone evicts nobody,
// however large.
func (s *Sender) evictLaggards() {
	for conn := range s.connections {
		if conn.owed > s.cfg.MaxLagBytes && conn.owedCalls > 1 {
			s.evict(conn, fmt.Sprint(s.cfg.MaxLagBytes, " bytes"))
		}
	}
}

func (s *Sender) evict(conn *connection, bound any) {
	conn.member.evictions++
	s.down(conn, fmt.Errorf("%w: it was more than %v behind (rpc.MaxLag)", mcast.ErrEvicted, bound))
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
	for conn := range s.connections {
		if conn.lag() > s.cfg.MaxLagTime {
			s.evict(conn, s.cfg.MaxLagTime)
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
