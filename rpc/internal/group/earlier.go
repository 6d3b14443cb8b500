package group

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
)

// A sender that restarts has lost its log, but the members remember how far they got with
// earlier senders to the same targets. One that got less far than another is stale. The
// new sender cannot replay those calls, nor be sure that its own depend on them. So a
// stale member runs its calls, but never answers in place of a member that is not stale.

// maxEarlier is how many earlier senders a member reports.
const maxEarlier = 64

// A mark is a member's position with one sender.
type mark struct {
	Sender   uint64 `json:"sender"`
	Position uint64 `json:"position"`
	// Live says that the sender is still connected to it.
	Live bool `json:"live,omitempty"`
}

// comparison is how a member stands with earlier senders.
type comparison struct {
	// marks are those that it reported, and compared says that they need not be asked for again.
	marks                []mark
	compared, askedAgain bool
	// vouched says that it has been admitted, which makes up for its marks.
	vouched bool
}

// nameOf is the same for all senders to these targets, and is never 0.
func nameOf(targets []string) uint64 {
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(targets)), "\n")))
	return le.Uint64(sum[:]) | 1
}

func findMark(marks []mark, sender uint64) int {
	return slices.IndexFunc(marks, func(m mark) bool { return m.Sender == sender })
}

// compare takes the marks of a member that is joining.
func (s *Sender) compare(at *member, marks []mark) {
	if at.compared {
		return
	}
	at.marks, at.compared = marks[:min(len(marks), maxEarlier)], true
	for _, m := range at.marks {
		if !m.Live && findMark(s.earlier, m.Sender) < 0 {
			s.earlier = append(s.earlier, mark{Sender: m.Sender})
		}
	}
	for i, furthest := range s.earlier {
		for _, other := range s.members {
			if j := findMark(other.marks, furthest.Sender); j >= 0 {
				s.earlier[i].Position = max(s.earlier[i].Position, other.marks[j].Position)
			}
		}
	}
	if at.admitted == nil && s.lacksEarlier(at) {
		s.markStale(at, errors.New("it lacks calls of an earlier group of the same members"))
	}
	// The others reported before this one, perhaps while that sender was still at work.
	for _, other := range s.members {
		if other != at && other.compared && other.stale == nil && !other.vouched && other.behind == nil && s.lacksEarlier(other) {
			other.compared, other.askedAgain = false, true
			if other.connection != nil {
				s.join(other, make(chan error, 1))
			}
		}
	}
}

func (s *Sender) lacksEarlier(at *member) bool {
	return slices.ContainsFunc(s.earlier, func(furthest mark) bool {
		if i := findMark(at.marks, furthest.Sender); i >= 0 {
			return at.marks[i].Position < furthest.Position
		}
		return furthest.Position > 0 && len(at.marks) < maxEarlier
	})
}

func (s *Sender) earlierCalls() (n uint64) {
	for _, m := range s.earlier {
		n += m.Position
	}
	return n
}

// awaitComparisons waits for the members that compare has had join again.
func (s *Sender) awaitComparisons(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, dialGrace)
	defer cancel()
	for ctx.Err() == nil {
		attempt := make(chan error, 1)
		s.mu.Lock()
		i := slices.IndexFunc(s.members, func(at *member) bool { return at.askedAgain && len(at.waiting) > 0 })
		if i >= 0 {
			s.members[i].waiting = append(s.members[i].waiting, attempt)
		}
		s.mu.Unlock()
		if i < 0 {
			return
		}
		_ = await(ctx, attempt) // Status has the cause
	}
}
