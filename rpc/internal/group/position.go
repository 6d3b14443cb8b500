package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// ErrCannotAdmit is wrapped when Admit is asked for what makes no sense.
var ErrCannotAdmit = errors.New("the member cannot be admitted")

// standing is where a member is in the sequence of calls. A position is the number of a
// call, and stands for that call and all before it.
type standing struct {
	// position is what it is known to have run, and reach what it may have been sent.
	position, reach uint64
	// since is the position at which it was last admitted, and sinceEpoch the epoch.
	since, sinceEpoch uint64
	// behind says why it cannot go on until it is admitted, and wraps mcast.ErrBehind.
	behind error
	// stale is like behind, for a member that lacks something other than calls of this
	// sender. It goes on running them, but never answers in place of another member.
	stale error
	// admitted is the position at which the attempt to reach it is to start it.
	admitted *uint64
	// claimed is the position of the latest admission, until one has succeeded.
	claimed *uint64
	// newcomer says that Add brought it, and that it has not been up since.
	newcomer bool
	// voids has the void calls that it may have been sent whole, and has not been told to skip.
	voids []uint64
	comparison
}

// untouched reports whether the member is at position 0 whatever has become of its server.
func (s *standing) untouched() bool { return s.reach == 0 && s.position == 0 }

// reported takes the position of a member that is joining, and starts it there if that
// leaves no gap.
func (s *Sender) reported(l *connection, report *note) {
	at := l.member
	s.compare(at, report.Earlier)
	position, err := s.positionOf(at, report)
	if err == nil {
		err = s.checkReplay(l, position)
	}
	if err != nil {
		s.exclude(l, err)
		return
	}
	if at.admitted != nil {
		at.since, at.sinceEpoch, at.behind = position, at.epoch, nil
		at.stale, at.vouched, at.claimed = nil, true, nil
	}
	for n := max(at.position+1, s.oldest()); n <= position; n++ {
		if c := s.call(n); !c.void {
			s.markRun(c)
		}
	}
	at.voids = nil
	s.start(l, position)
	s.resolveRefusals()
}

func (s *Sender) positionOf(at *member, report *note) (uint64, error) {
	switch {
	case at.admitted != nil:
		return *at.admitted, nil
	case report.Error != "":
		return 0, errors.New(report.Error)
	case !report.Known && !at.untouched():
		return 0, errors.New("it has restarted, and reports no position")
	case report.Epoch < at.sinceEpoch:
		return 0, errors.New("its connection ended before it heard of its admission")
	case report.Position < at.position || report.Position >= s.next:
		return 0, fmt.Errorf("it reports position %d, where the group had it at %d", report.Position, at.position)
	case len(at.voids) > 0 && report.Position >= at.voids[0]:
		return 0, errRanVoid(at.voids[0])
	}
	return report.Position, nil
}

// checkReplay says why a member cannot be sent the calls after position.
func (s *Sender) checkReplay(l *connection, position uint64) error {
	if position+1 < s.oldest() {
		return fmt.Errorf("it is at position %d, and the group no longer holds the calls up to %d (rpc.MaxLag)", position, s.oldest()-1)
	}
	for n := position + 1; n < s.next; n++ {
		c := s.call(n)
		if err := c.checkLimits(l); err != nil && !c.void {
			return fmt.Errorf("it cannot take call %d: %w", n, err)
		}
	}
	return nil
}

// exclude keeps a member out of the group until it is admitted.
func (s *Sender) exclude(l *connection, reason error) {
	at := l.member
	at.behind = errBehind(reason)
	at.absent = true
	at.quit()
	s.events.add(slog.LevelError, "rpc: a member is out of its group until it is admitted", "member", at.target, "position", at.position, "error", at.behind)
	s.down(l, at.behind)
}

func (s *Sender) markStale(at *member, reason error) {
	if at.stale != nil {
		return
	}
	at.stale = errBehind(reason)
	s.events.add(slog.LevelError, "rpc: a member does not speak for its group until it is admitted", "member", at.target, "error", at.stale)
	s.announce()
}

func errBehind(reason error) error {
	return fmt.Errorf("%w: %w; bring it up to date, and call Group.Admit", mcast.ErrBehind, reason)
}

// Admit has a member that is down or stale go on after position, on the caller's word that it
// has the effects of exactly those calls. A target that is no member becomes one.
func (s *Sender) Admit(ctx context.Context, target string, position uint64) error {
	attempt := make(chan error, 1)
	s.mu.Lock()
	switch at := s.memberOf(target); {
	case s.life.Err() != nil:
		attempt <- mcast.ErrClosed
	case s.cfg.Commutative:
		attempt <- fmt.Errorf("%w: a group with rpc.Commutative keeps no positions; use Add", ErrCannotAdmit)
	case position >= s.next:
		attempt <- fmt.Errorf("%w at position %d: the group has made only %d calls", ErrCannotAdmit, position, s.next-1)
	case at == nil:
		s.admit(s.addMember(target), position, attempt)
	case at.up() && at.stale == nil:
		attempt <- fmt.Errorf("%w: %s is up, and is being sent every call", ErrCannotAdmit, target)
	default:
		s.admit(at, position, attempt)
	}
	s.mu.Unlock()
	return await(ctx, attempt)
}

var errNotAdmitted = errBehind(errors.New("its admission has not succeeded"))

func (s *Sender) admit(at *member, position uint64, attempt chan<- error) {
	s.join(at, attempt)
	// Its state has changed behind its server's back. Should this attempt fail, a later
	// one that believed the server would repeat calls.
	at.admitted, at.claimed, at.behind = &position, &position, errNotAdmitted
}

// admitAtLatest is Add under ManualRejoin, by which the application says that it has brought a
// member up to date. One that only tries again says nothing of the calls since its last try.
func (s *Sender) admitAtLatest(at *member, attempt chan<- error) {
	if latest := s.next - 1; at.claimed == nil || *at.claimed == latest {
		s.admit(at, latest, attempt)
	} else {
		attempt <- fmt.Errorf("%s: %w", at.target, errBehind(fmt.Errorf("it was to be admitted at position %d, and the group is at %d", *at.claimed, latest)))
	}
}

// Lacking returns an error for each member that may lack a call which another has run.
func (s *Sender) Lacking() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, at := range s.members {
		switch {
		case at.behind != nil:
			err = errors.Join(err, fmt.Errorf("%s: %w", at.target, at.behind))
		case at.stale != nil:
			err = errors.Join(err, fmt.Errorf("%s: %w", at.target, at.stale))
		case at.position < s.lastRun:
			err = errors.Join(err, fmt.Errorf("%s: %w: it has confirmed %d of %d", at.target, mcast.ErrBehind, at.position, s.lastRun))
		}
	}
	return err
}
