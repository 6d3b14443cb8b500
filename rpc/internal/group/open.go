package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A sender with a name takes over as a leader does in Raft. It has a majority promise it a term that
// is higher than any before, and goes on from the latest call that any of them holds. A member
// that may have lost its state counts only if all members answer. See also term.go.

// dialGrace is how long a group without a name waits for the other members once one has answered.
const dialGrace = 3 * time.Second

// A stage is how far a member has got in joining. At first all members pass each stage together.
type stage uint8

const (
	dialling stage = iota
	promised
	reported
	started
)

// succession is what a sender knows of those before it. Its mu guards it.
type succession struct {
	// stage is the last that members may leave.
	stage stage
	// term is that of a sender with a name, and origin the call after which it goes on.
	term   uint64
	origin place
	// earlier has the furthest that any member got with each earlier sender. It is replaced, and
	// never changed.
	earlier []mark
}

// open takes the members through their stages.
func (s *Sender) open(ctx context.Context, targets []string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range targets {
		s.join(s.addMember(target))
	}
	arrived := s.members
	if s.cfg.Name != "" {
		if arrived, err = s.gather(ctx, arrived, promised); err != nil {
			return err
		}
		for _, m := range arrived {
			s.term = max(s.term, m.report.Term+1)
		}
	}
	s.pass(promised)
	if arrived, err = s.gather(ctx, arrived, reported); err != nil {
		return err
	}
	// Without a complete majority, a member in doubt may have the only copy of an acknowledged call.
	sound := slices.DeleteFunc(slices.Clone(arrived), func(m *member) bool { return m.report.Error != "" || m.stale != nil })
	if !s.completeMajority(sound) {
		sound = arrived
	}
	for _, m := range sound {
		if s.cfg.Name != "" && s.origin.before(m.report.Last) {
			s.origin = m.report.Last
		}
	}
	s.next, s.lastRun = s.origin.Number+1, s.origin.Number
	if s.cfg.Name != "" {
		if err := s.confirmTakeover(ctx, arrived); err != nil {
			return err
		}
	}
	s.pass(reported)
	_, err = s.gather(ctx, arrived, started)
	s.pass(started)
	return err
}

func (s *Sender) pass(stage stage) {
	s.stage = stage
	s.changed.wake()
}

// gather returns the members that have reached a stage. It waits for those that are expected
// and have not failed, but not long once there are enough.
func (s *Sender) gather(ctx context.Context, expected []*member, stage stage) (arrived []*member, _ error) {
	allAnswered := func() bool {
		arrived = slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return m.stage < stage })
		return s.life.Err() != nil || !slices.ContainsFunc(expected, func(m *member) bool { return m.stage < stage && !m.failed })
	}
	err := s.await(ctx, &s.changed, func() bool { return allAnswered() || s.enough(arrived, stage) })
	if err == nil {
		grace := dialGrace
		if s.cfg.Name != "" {
			grace = min(grace, s.cfg.Patience)
		}
		bounded, cancel := context.WithTimeout(ctx, grace)
		defer cancel()
		_ = s.await(bounded, &s.changed, allAnswered) // the others join when they can
	}
	switch {
	case s.life.Err() != nil:
		return nil, context.Cause(s.life)
	case s.enough(arrived, stage):
		return arrived, nil
	}
	for _, m := range s.members {
		if m.stage < stage {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.target, m.cause))
		}
	}
	if s.cfg.Name == "" || len(arrived) == 0 {
		return nil, fmt.Errorf("no member can be reached: %w", err)
	}
	return nil, fmt.Errorf("taking over %q needs all members, or a majority that are neither new nor have lost their state: %w", s.cfg.Name, err)
}

func (s *Sender) enough(arrived []*member, stage stage) bool {
	if s.cfg.Name == "" {
		return len(arrived) > 0
	}
	return stage == started || s.completeMajority(arrived) || len(arrived) == len(s.members)
}

func (s *Sender) completeMajority(arrived []*member) bool {
	complete := 0
	for _, m := range arrived {
		if m.report.Complete {
			complete++
		}
	}
	return complete > len(s.members)/2
}
