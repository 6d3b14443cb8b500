package group

import (
	"fmt"
	"slices"
)

// A member whose handler fails a call that the others carry out lacks that call's effect, and is
// stale. But an error that the members share is just the call's result. Until the others have shown
// which it is, the member's later replies are left unread, so that they count toward no quorum.

// tally counts the outcome of a call that a member has run.
func (s *Sender) tally(at *member, c *Call, outcome Outcome) {
	s.markRun(c)
	switch {
	case s.cfg.Commutative || at.stale != nil:
		return
	case outcome == Succeeded:
		c.successes++
	default:
		c.dissenters, at.undecided = append(c.dissenters, at), append(at.undecided, c)
	}
	if c.successes < s.carriesOut(c) {
		return
	}
	for _, failed := range c.dissenters {
		s.markDissent(failed, c.number)
	}
	c.dissenters = nil
}

// carriesOut is how many members must succeed for c to count as carried out.
func (s *Sender) carriesOut(c *Call) int { return min(c.quorum, len(s.members)/2+1) }

func (s *Sender) markDissent(at *member, number uint64) {
	s.markStale(at, fmt.Errorf("it failed call %d, which the others carried out", number))
	if l := at.connection; l != nil {
		l.say(note{Kind: noteStale})
	}
}

// tallyUnanswered counts the calls that a member has run, and whose replies were lost with its last
// connection. An outcome that is no longer known counts as a failure.
func (s *Sender) tallyUnanswered(at *member, report *note) {
	for n := at.position + 1; n <= report.Position; n++ {
		outcome := Succeeded
		if slices.Contains(report.Failed, n) || len(report.Failed) == maxFailed && n < report.Failed[0] {
			outcome = Failed
		}
		switch {
		case n >= s.oldest() && !s.call(n).void:
			s.tally(at, s.call(n), outcome)
		case n < s.oldest() && outcome == Failed:
			s.markDissent(at, n)
		}
	}
	at.position = report.Position
}

// inDoubt reports whether a member has failed a call that the members who are up may yet carry out.
func (s *Sender) inDoubt(at *member) bool {
	if len(at.undecided) == 0 {
		return false
	}
	at.undecided = slices.DeleteFunc(at.undecided, func(c *Call) bool {
		pending := 0
		for l := range s.connections {
			if l.owes(c) && l.member.stale == nil {
				pending++
			}
		}
		return at.stale != nil || pending == 0 || c.successes+pending < s.carriesOut(c) || len(c.dissenters) > len(s.members)/2
	})
	return len(at.undecided) > 0
}

// resumeReading reads on for the members that are no longer in doubt. One's replies may clear another.
func (s *Sender) resumeReading() {
	for again := true; again; {
		again = false
		for l := range s.connections {
			if l.unread && !s.inDoubt(l.member) {
				l.readReplies()
				again = true
			}
		}
	}
}
