package group

import (
	"errors"
	"fmt"
	"slices"
)

// A sender may die before it has told a member that the others carried out a call which it failed.
// So members remember which calls they failed, and the next sender compares that.

var errFailedEarlier = errors.New("it failed a call of an earlier writer, which the others carried out")

// outcomes say that a member has carried out a sender's calls after After and up to Last, but for
// those that Failed. Those are in order. A sender with a name goes by its Term.
type outcomes struct {
	Sender uint64   `json:"sender,omitempty"`
	Term   uint64   `json:"term,omitempty"`
	After  uint64   `json:"after,omitempty"`
	Last   uint64   `json:"last,omitempty"`
	Failed []uint64 `json:"failed,omitempty"`
}

func (o *outcomes) carriedOut(number uint64) bool {
	_, failed := slices.BinarySearch(o.Failed, number)
	return o.After < number && number <= o.Last && !failed
}

// firstLacking returns the first call that failed here and that other has carried out, or never.
func (o *outcomes) firstLacking(other *outcomes) uint64 {
	if i := slices.IndexFunc(o.Failed, other.carriedOut); i >= 0 {
		return o.Failed[i]
	}
	return never
}

// outcomes returns those of the latest calls, with at most so many failures.
func (p *progress) outcomes(failures int) outcomes {
	o := outcomes{Term: p.last.Term, After: p.failedAfter, Last: p.last.Number, Failed: slices.Clone(p.failed)}
	if o.Term == 0 {
		o.Sender = p.sender
	}
	if surplus := len(o.Failed) - failures; surplus > 0 {
		o.After, o.Failed = o.Failed[surplus-1], o.Failed[surplus:]
	}
	return o
}

func (p *progress) fail(number uint64) {
	if len(p.failed) == maxFailed {
		p.failedAfter, p.failed = p.failed[0], p.failed[1:]
	}
	p.failed = append(p.failed, number)
}

// keepFailures takes over the failures of the calls up to p's position.
func (p *progress) keepFailures(before *progress) {
	p.failed = slices.DeleteFunc(before.failed, func(n uint64) bool { return n > p.position })
	p.failedAfter = min(before.failedAfter, p.position)
}

func (p *progress) excuse(number uint64) {
	p.failed = slices.DeleteFunc(p.failed, func(n uint64) bool { return n == number })
}

// compareOutcomes takes a member's first report, and marks whoever it shows to differ.
func (s *Sender) compareOutcomes(m *member) {
	if m.report.Stale {
		s.markStale(m, errFailedEarlier)
	}
	// A call that only a latecomer has carried out may have been left out of a named group's log.
	late := s.cfg.Name != "" && s.stage >= reported
	m.outcomes = m.report.Outcomes
	for _, other := range s.members {
		s.checkFailures(m, other.outcomes)
		if !late {
			s.checkFailures(other, m.outcomes)
		}
	}
	if late {
		m.outcomes = nil
	}
}

// checkFailures goes by the first call in which two members differ. After that, the one that failed
// may well carry out what the other rightly fails, such as creating the same thing again.
func (s *Sender) checkFailures(m *member, others []outcomes) {
	for _, own := range m.outcomes {
		i := slices.IndexFunc(others, func(o outcomes) bool { return o.Sender == own.Sender && o.Term == own.Term })
		if i < 0 {
			continue
		}
		if n := own.firstLacking(&others[i]); n < others[i].firstLacking(&own) {
			s.markStale(m, fmt.Errorf("it failed call %d of an earlier writer, which another member carried out", n))
		}
	}
}
