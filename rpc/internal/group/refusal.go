package group

import (
	"fmt"
	"slices"
)

// A member whose server refuses a call has not run it, and so starts no later one. If
// another member runs the call, this one has missed it: it is disconnected, and is offered
// the call again when it rejoins. If none does, the call is void, and all skip it.

// An Outcome is what a reply says of its call.
type Outcome uint8

// The outcomes.
const (
	// Succeeded and Failed calls were given to a handler or an interceptor.
	Succeeded Outcome = iota
	Failed
	// Refused calls were not.
	Refused
)

// record takes a member's outcome of the call that it has just answered.
func (s *Sender) record(conn *connection, c *Call, outcome Outcome) {
	if outcome == Refused && !s.cfg.Commutative {
		conn.refused = c
	} else {
		conn.member.position = c.number
		s.tally(conn.member, c, outcome)
	}
	s.resolveRefusals()
}

func (s *Sender) markRun(c *Call) { c.run, s.lastRun = true, max(s.lastRun, c.number) }

func errRanVoid(number uint64) error {
	return fmt.Errorf("it ran call %d, which the others refused", number)
}

// resolveRefusals acts for each member that waits after a refusal, if its call's fate is known.
func (s *Sender) resolveRefusals() {
	for conn := range s.connections {
		c := conn.refused
		if c == nil {
			continue
		}
		if !c.run && !c.void && s.mostRefuse(c) {
			s.makeVoid(c)
		}
		if c.void {
			conn.refused = nil
			conn.member.voids = slices.DeleteFunc(conn.member.voids, func(n uint64) bool { return n == c.number })
			conn.say(note{Kind: noteSkip, Position: c.number})
		} else if c.run {
			s.down(conn, fmt.Errorf("its server refused call %d, which another member ran", c.number))
		}
	}
}

// mostRefuse reports whether the members that have yet to answer c are too few to be
// waited for: fewer than its quorum, and fewer than have refused it.
func (s *Sender) mostRefuse(c *Call) bool {
	pending, refused := 0, 0
	for conn := range s.connections {
		if conn.refused == c {
			refused++
		} else if conn.owes(c) {
			pending++
		}
	}
	return pending < min(c.quorum, refused)
}

func (s *Sender) makeVoid(c *Call) {
	c.void = true
	remember := func(m *member) {
		if m.connection != nil || m.reach >= c.number {
			m.voids = append(m.voids, c.number)
		}
	}
	for _, m := range s.members {
		remember(m)
	}
	for _, m := range s.former {
		remember(m)
	}
}
