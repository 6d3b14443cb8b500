package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// joinTimeout is how long a member that has been reached may take to answer.
const joinTimeout = 10 * time.Second

var (
	errNoReport     = fmt.Errorf("it did not answer in %v: its last handler still runs, or its server is short of memory", joinTimeout)
	errLacksEarlier = errors.New("it lacks calls of an earlier group of the same members")
)

// join starts to keep a member connected, under mu.
func (s *Sender) join(at *member) {
	s.disconnect(at, errJoining)
	ctx, quit := context.WithCancel(s.life)
	at.quit = quit
	s.workers.Go(func() {
		retry := newBackoff(50*time.Millisecond, 5*time.Second)
		for {
			if s.connect(ctx, at) > 4*retry.InitialInterval {
				retry.Reset()
			}
			if s.cfg.ManualRejoin || !sleep(ctx, retry.NextBackOff()) {
				return
			}
		}
	})
}

// connect is one epoch of a member. It returns how long that was up.
func (s *Sender) connect(ctx context.Context, at *member) time.Duration {
	conn, link, err := s.cfg.Dial(ctx, at.target)
	if err == nil {
		l := newConnection(ctx, s, at, conn, link)
		defer l.close()
		err = l.greet()
		if began := now(); err == nil {
			<-l.life.Done()
			return now() - began
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, mcast.ErrFenced):
		s.stop(err)
	default:
		at.cause, at.admitted, at.stage, at.failed = err, nil, dialling, true
		if at.behind != nil {
			at.quit()
		}
		s.reportAbsence(at, err)
		at.tell(err)
		s.announce()
	}
	return 0
}

// greet learns a member's position, and starts it there if that leaves no gap. It holds mu
// but for its waits, and fails if the connection has been given up during one.
func (l *connection) greet() error {
	s, at := l.sender, l.member
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.life.Err() != nil {
		return context.Cause(l.life)
	}
	at.latest = l
	if s.cfg.Name != "" && s.stage < promised {
		if err := l.reach(promised, note{Kind: notePromised, Name: s.cfg.Name}); err != nil {
			return err
		}
	}
	at.epoch++
	err := l.reach(reported, note{
		Kind: noteHello, Sender: s.id, Member: at.id, Epoch: at.epoch, Commutative: s.cfg.Commutative,
		Targets: s.targets, Name: s.cfg.Name, Term: s.term, Won: s.stage >= reported && s.cfg.Name != "",
	})
	if err != nil {
		return err
	}
	if s.cfg.Commutative { // nothing is replayed, so no call may be made between the note and the start
		l.say(note{Kind: noteStart, Position: s.next - 1, Since: s.next - 1})
		s.start(l, s.next-1)
		return nil
	}
	l.incomplete = s.cfg.Name != "" && !at.report.Complete
	position, err := s.positionOf(l)
	if err == nil {
		err = l.confirmStart()
	}
	if err != nil {
		return err
	}
	answer, err := l.askToJoin(s.startNote(l, position))
	if err == nil {
		err = s.checkReplay(l, position)
	}
	if err != nil {
		return err
	}
	if at.admitted != nil {
		at.since, at.admitted, at.claimed, at.behind, at.stale, at.undecided = position, nil, nil, nil, nil, nil
	}
	if answer.Stale {
		s.markStale(at, errLacksEarlier)
	}
	for n := max(at.position+1, s.oldest()); n <= position; n++ {
		if c := s.call(n); !c.void {
			s.markRun(c)
		}
	}
	s.start(l, position)
	return nil
}

// reach takes a member to a stage by a question, and waits until it may go on.
func (l *connection) reach(stage stage, question note) error {
	s, at := l.sender, l.member
	answer, err := l.askToJoin(question)
	if err != nil {
		return err
	}
	at.stage, at.report, at.failed = stage, answer, false
	if stage == reported && !at.compared {
		at.compared = true
		s.learnEarlier(answer.Earlier)
	}
	s.changed.wake()
	_ = s.await(l.life, &s.changed, func() bool { return s.stage >= stage }) // the cause says more
	return context.Cause(l.life)
}

func (l *connection) askToJoin(question note) (answer note, err error) {
	ctx, cancel := context.WithTimeoutCause(l.life, joinTimeout, errNoReport)
	defer cancel()
	err = l.unlocked(func() error {
		answer, err = l.ask(ctx, question)
		return err
	})
	return answer, err
}

func (l *connection) unlocked(wait func() error) error {
	l.sender.mu.Unlock()
	err := wait()
	l.sender.mu.Lock()
	if l.life.Err() != nil {
		return context.Cause(l.life)
	}
	return err
}

// positionOf returns the position after which a member that has reported can go on. If there is
// none, it excludes the member.
func (s *Sender) positionOf(l *connection) (position uint64, err error) {
	at, report := l.member, &l.member.report
	if s.cfg.Name != "" && !report.Known {
		at.position = report.Last.Number
	}
	switch position = at.position; {
	case at.admitted != nil:
		position = *at.admitted
	case report.Error != "":
		err = errors.New(report.Error)
	case report.Known && (report.Position < at.position || report.Position >= s.next):
		err = fmt.Errorf("it reports position %d, where the group had it at %d", report.Position, at.position)
	case report.Known:
		position = report.Position
	case !report.Saved && at.reach > 0:
		err = errors.New("it has restarted, and reports no position")
	case report.Last != s.placeOf(position) || position >= s.next:
		err = fmt.Errorf("its last call is number %d of term %d, and this writer went on from number %d of term %d",
			report.Last.Number, report.Last.Term, s.origin.Number, s.origin.Term)
	}
	if err == nil && at.admitted == nil && len(at.voids) > 0 && position >= at.voids[0] {
		err = errRanVoid(at.voids[0])
	}
	if err != nil {
		s.exclude(at, err)
		return 0, at.behind
	}
	if at.admitted == nil && report.Known {
		s.tallyUnanswered(at, report)
	}
	return position, s.checkReplay(l, position)
}

// placeOf is for a position that is not before the origin.
func (s *Sender) placeOf(position uint64) place {
	if position > s.origin.Number {
		return place{s.term, position}
	}
	return s.origin
}

// checkReplay excludes a member that cannot be sent the calls after position.
func (s *Sender) checkReplay(l *connection, position uint64) (err error) {
	if position+1 < s.oldest() {
		err = fmt.Errorf("it is at position %d, and the group no longer holds the calls up to %d (rpc.MaxLag)", position, s.oldest()-1)
	}
	for n := max(position, l.checked) + 1; n < s.next && err == nil; n++ {
		c := s.call(n)
		if tooLarge := c.checkLimits(l); tooLarge != nil && !c.void {
			err = fmt.Errorf("it cannot take call %d: %w", n, tooLarge)
		}
		l.checked = n
	}
	if err != nil {
		s.exclude(l.member, err)
		return l.member.behind
	}
	return nil
}

func (s *Sender) startNote(l *connection, position uint64) note {
	at := l.member
	l.earlier, l.completeAt = s.earlier, s.next-1
	n := note{Kind: noteStart, Position: position, Last: s.placeOf(min(position, s.lastRun)), Earlier: s.earlier, Admitted: at.admitted != nil}
	if n.Admitted {
		n.Since = position
	} else {
		n.Since, n.Stale = at.since, at.stale != nil
	}
	l.incomplete = l.incomplete && (position < l.completeAt || n.Stale)
	n.Complete = s.cfg.Name != "" && !l.incomplete
	return n
}

// start has a member get the calls after position.
func (s *Sender) start(l *connection, position uint64) {
	at := l.member
	at.connection, at.stage, at.cause, at.newcomer, at.voids = l, started, nil, false, nil
	at.position, l.answered = position, position
	for n := position + 1; n < s.next; n++ {
		if c := s.call(n); c.settled() {
			l.owe(c)
		}
	}
	if at.absent {
		at.absent = false
		s.events.add(slog.LevelInfo, "rpc: a member has rejoined its group", "member", at.target, "position", position, "replayed", s.next-1-position)
	}
	l.tellEarlier()
	l.catchUp((*core.Conn).Wake)
	s.resolveRefusals()
	at.tell(nil)
	s.announce()
	l.takeReplies()
}
