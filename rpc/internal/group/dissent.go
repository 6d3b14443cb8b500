package group

import (
	"fmt"
	"slices"
)

// A member whose handler fails a call that the others carry out lacks that call's effect, and is
// stale. But an error that the members share is just the call's result. Until the others have shown
// which it is, the member's later replies are left unread, so that they count toward no quorum.

// tally counts the outcome of a call that a member has run.
func (s *Sender) tally(m *member, c *Call, outcome Outcome) {
	s.markRun(c)
	switch {
	case s.cfg.Commutative || m.stale != nil:
		return
	case outcome == Succeeded:
		c.successes++
	default:
		c.dissenters, m.undecided = append(c.dissenters, m), append(m.undecided, c)
	}
	switch needed := s.carriesOut(c); {
	case c.successes >= needed:
		for _, failed := range c.dissenters {
			s.markDissent(failed, c.number)
		}
		c.dissenters = nil
	case c.successes > 0 && len(c.dissenters) > len(s.members)-needed:
		// The next sender cannot know that too few succeeded.
		for _, failed := range c.dissenters {
			failed.inform(note{Kind: noteExcused, Position: c.number})
		}
	}
}

// carriesOut is how many members must succeed for c to count as carried out.
func (s *Sender) carriesOut(c *Call) int { return min(c.quorum, len(s.members)/2+1) }

func (s *Sender) markDissent(m *member, number uint64) {
	s.markStale(m, fmt.Errorf("it failed call %d, which the others carried out", number))
}

// tallyUnanswered counts the calls that a member has run, and whose replies were lost with its last
// connection. An outcome that is no longer known counts as a failure.
func (s *Sender) tallyUnanswered(m *member, report *note) {
	for n := m.position + 1; n <= report.Position; n++ {
		outcome := Succeeded
		if slices.Contains(report.Failed, n) || n <= report.FailedAfter {
			outcome = Failed
		}
		switch {
		case n >= s.oldest() && !s.call(n).void:
			s.tally(m, s.call(n), outcome)
		case n < s.oldest() && outcome == Failed:
			s.markDissent(m, n)
		}
	}
	m.position = report.Position
}

// forgetFailures drops a member's failures of the calls after position, which it is to run again.
// It would otherwise stay in doubt until it had answered those, and its replies would never be read.
func (s *Sender) forgetFailures(m *member, position uint64) {
	m.undecided = slices.DeleteFunc(m.undecided, func(c *Call) bool { return c.number > position })
	for n := position + 1; n < s.next; n++ {
		c := s.call(n)
		c.dissenters = slices.DeleteFunc(c.dissenters, func(other *member) bool { return other == m })
	}
}

// inDoubt reports whether a member has failed a call that the members who are up may yet carry out.
func (s *Sender) inDoubt(m *member) bool {
	if len(m.undecided) == 0 {
		return false
	}
	m.undecided = slices.DeleteFunc(m.undecided, func(c *Call) bool {
		pending := 0
		for conn := range s.connections {
			if conn.owes(c) && conn.member.stale == nil {
				pending++
			}
		}
		return m.stale != nil || pending == 0 || c.successes+pending < s.carriesOut(c) || len(c.dissenters) > len(s.members)/2
	})
	return len(m.undecided) > 0
}

// resumeReading reads on for the members that are no longer in doubt. One's replies may clear another.
func (s *Sender) resumeReading() {
	for again := true; again; {
		again = false
		for conn := range s.connections {
			if conn.unread && !s.inDoubt(conn.member) {
				conn.readReplies()
				again = true
			}
		}
	}
}
