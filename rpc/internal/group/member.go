package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// ErrCannotAdmit is wrapped when Admit is asked for what makes no sense.
var ErrCannotAdmit = errors.New("the member cannot be admitted")

var (
	errJoining     = errors.New("the member has not been reached yet")
	errNotAdmitted = errBehind(errors.New("its admission has not succeeded"))
)

// A member is what the sender knows of one target, across its connections. The
// sender's mu guards it.
type member struct {
	target    string
	id, epoch uint64
	// connection is nil while it gets no calls, and cause then says why.
	connection *connection
	cause      error
	// latest is the last connection that was made to it, which may be joining or have ended.
	latest *connection
	// quit ends the goroutine that keeps it connected, and waiting are to be told the outcome of
	// that goroutine's next attempt.
	quit    context.CancelFunc
	waiting []chan<- error
	// stage is that of the current attempt, and report its latest answer. failed says that an
	// attempt has failed since it last reached a stage.
	stage  stage
	report note
	failed bool

	// A position is the number of a call, and stands for that call and all before it. position is
	// what it is known to have run, reach what it may have been sent, and since where it was last admitted.
	position, reach, since uint64
	// behind says why it cannot go on until it is admitted, and wraps mcast.ErrBehind.
	behind error
	// stale is like behind, for a member that lacks something other than calls of this
	// sender. It goes on running them, but never answers in place of another member.
	stale error
	// behindAt is the position at which it was found to be behind while it still got calls, or never.
	// A later call may have run beside the application's copy, or after it.
	behindAt uint64
	// undecided has the calls that it has failed, and that the others may yet carry out.
	undecided []*Call
	// admitted is the position at which the current attempt is to start it, and claimed that of
	// the latest admission, until one has succeeded.
	admitted, claimed *uint64
	// newcomer says that Add brought it, and that it has not been up since.
	newcomer bool
	// compared says that its marks and its outcomes of earlier senders have been taken.
	compared bool
	outcomes []outcomes
	// voids has the void calls that it may have been sent whole, and has not been told to skip.
	voids []uint64

	// absent says that the log of events has it as out of the group.
	absent    bool
	evictions uint64
	lateness  observe.Lateness
	// It is kept off feeds until unicastUntil, also if it joins again.
	unicastUntil time.Duration
}

func (m *member) up() bool { return m.connection != nil && !m.connection.draining() }

func (m *member) away() bool { return !m.up() }

// inform sends a note, if the member is connected.
func (m *member) inform(n note) {
	if m.connection != nil {
		m.connection.inform(n)
	}
}

func (m *member) tell(outcome error) {
	if outcome != nil {
		outcome = fmt.Errorf("%s: %w", m.target, outcome)
	}
	for _, c := range m.waiting {
		c <- outcome
	}
	m.waiting = nil
}

func errBehind(reason error) error {
	return fmt.Errorf("%w: %w; bring it up to date, and call Group.Admit", mcast.ErrBehind, reason)
}

func (s *Sender) memberOf(target string) *member {
	if i := slices.IndexFunc(s.members, func(m *member) bool { return m.target == target }); i >= 0 {
		return s.members[i]
	}
	return nil
}

func (s *Sender) addMember(target string) *member {
	m := s.former[target]
	delete(s.former, target)
	if m == nil {
		m = &member{target: target, id: random64(), behindAt: never, quit: func() {}}
	}
	s.members = append(s.members, m)
	return m
}

// Add makes target a member if it is none, and has it join now if it is down. It
// stays a member even if that fails.
func (s *Sender) Add(ctx context.Context, target string) error {
	return s.attempt(ctx, func() (*member, error) {
		m := s.memberOf(target)
		if m == nil {
			m = s.addMember(target)
			m.newcomer = true
		}
		// Under ManualRejoin, the application says that it has brought the member up to date. If it
		// only tries again, it says nothing of the calls since its last try.
		vouches, latest := s.cfg.ManualRejoin && !s.cfg.Commutative && s.cfg.Name == "" && !m.newcomer, s.next-1
		switch {
		case m.up():
			return nil, nil
		case vouches && m.claimed != nil && *m.claimed != latest:
			return nil, fmt.Errorf("%s: %w", target, errBehind(fmt.Errorf("it was to be admitted at position %d, and the group is at %d", *m.claimed, latest)))
		case vouches:
			m.behindAt = never // it has been down since, as it does not rejoin by itself
			s.admit(m, latest)
		case m.behind != nil:
			return nil, fmt.Errorf("%s: %w", target, m.behind)
		default:
			s.join(m)
		}
		return m, nil
	})
}

// Admit has a member that is down or stale go on after position, on the caller's word that it
// has the effects of exactly those calls. A target that is no member becomes one. One that has had
// calls since it was found to be behind is only stopped, since the caller cannot know its state.
func (s *Sender) Admit(ctx context.Context, target string, position uint64) error {
	err := s.attempt(ctx, func() (*member, error) {
		m := s.memberOf(target)
		switch {
		case s.cfg.Commutative:
			return nil, fmt.Errorf("%w: a group with rpc.Commutative keeps no positions; use Add", ErrCannotAdmit)
		case position >= s.next:
			return nil, fmt.Errorf("%w at position %d: the group has made only %d calls", ErrCannotAdmit, position, s.next-1)
		case m == nil:
			m = s.addMember(target)
		case m.up() && m.stale == nil:
			return nil, fmt.Errorf("%w: %s is up, and is being sent every call", ErrCannotAdmit, target)
		}
		s.admit(m, position)
		return m, nil
	})
	// Only a caller that gets this error knows to copy again. One whose context ended first does not.
	if errors.Is(err, errRanMeanwhile) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if m := s.memberOf(target); m != nil && errors.Is(m.behind, errRanMeanwhile) {
			m.behindAt = never
		}
	}
	return err
}

func (s *Sender) admit(m *member, position uint64) {
	s.join(m)
	// Its state has changed behind its server's back. Should this attempt fail, a later
	// one that believed the server would repeat calls.
	m.admitted, m.claimed, m.behind = &position, &position, errNotAdmitted
}

// attempt calls begin under mu, and waits for any member that it returns to join or fail.
func (s *Sender) attempt(ctx context.Context, begin func() (*member, error)) error {
	outcome := make(chan error, 1)
	s.mu.Lock()
	if err := context.Cause(s.life); err != nil {
		outcome <- err
	} else if m, err := begin(); m == nil {
		outcome <- err
	} else {
		m.waiting = append(m.waiting, outcome)
	}
	s.mu.Unlock()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Remove takes a member out, and fails the calls that it has yet to answer. It
// reports whether target was one.
func (s *Sender) Remove(target string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.memberOf(target)
	if m != nil {
		s.members = slices.DeleteFunc(slices.Clone(s.members), func(other *member) bool { return other == m })
		s.former[target], m.latest = m, nil
		s.disconnect(m, mcast.ErrRemoved)
		m.tell(mcast.ErrRemoved)
	}
	return m != nil
}

// disconnect takes a member down, and ends the attempts to reach it.
func (s *Sender) disconnect(m *member, cause error) {
	if m.connection != nil {
		s.down(m.connection, cause)
	}
	m.quit()
	m.cause, m.admitted = cause, nil
	s.announce()
}

// exclude keeps a member out of the group until it is admitted.
func (s *Sender) exclude(m *member, reason error) {
	m.behind, m.absent = errBehind(reason), true
	s.events.add(slog.LevelError, "rpc: a member is out of its group until it is admitted", "member", m.target, "position", m.position, "error", m.behind)
	m.failed = true
	s.disconnect(m, m.behind)
	m.tell(m.behind)
}

func (s *Sender) markStale(m *member, reason error) {
	if m.stale == nil {
		m.stale, m.behindAt = errBehind(reason), min(m.behindAt, m.position)
		m.inform(note{Kind: noteStale})
		s.events.add(slog.LevelError, "rpc: a member does not speak for its group until it is admitted", "member", m.target, "error", m.stale)
		s.announce()
	}
}

func (s *Sender) reportAbsence(m *member, cause error) {
	if m.absent || s.life.Err() != nil || errors.Is(cause, errJoining) {
		return
	}
	m.absent = true
	level := slog.LevelWarn
	if errors.Is(cause, mcast.ErrRemoved) {
		level = slog.LevelInfo
	}
	s.events.add(level, "rpc: a member has left its group", "member", m.target, "position", m.position, "error", cause)
}
