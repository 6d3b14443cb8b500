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
	errRanMeanwhile = errors.New("it was still getting calls, which any copy so far may have undone or repeated; it gets none now")
)

// join starts to keep a member connected, under mu.
func (s *Sender) join(m *member) {
	s.disconnect(m, errJoining)
	ctx, quit := context.WithCancel(s.life)
	m.quit = quit
	s.workers.Go(func() {
		retry := newBackoff(50*time.Millisecond, 5*time.Second)
		for {
			if s.connect(ctx, m) > 4*retry.InitialInterval {
				retry.Reset()
			}
			if s.cfg.ManualRejoin || !sleep(ctx, retry.NextBackOff()) {
				return
			}
		}
	})
}

// connect is one epoch of a member. It returns how long that was up.
func (s *Sender) connect(ctx context.Context, m *member) time.Duration {
	conn, err := s.dial(ctx, m)
	if err == nil {
		defer conn.close()
		err = conn.greet()
		if began := now(); err == nil {
			<-conn.life.Done()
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
		m.cause, m.admitted, m.stage, m.failed = err, nil, dialling, true
		if m.behind != nil {
			m.quit()
		}
		s.reportAbsence(m, err)
		m.tell(err)
		s.announce()
	}
	return 0
}

// greet learns a member's position, and starts it there if that leaves no gap. It holds mu
// but for its waits, and fails if the connection has been given up during one.
func (conn *connection) greet() error {
	s, m := conn.sender, conn.member
	s.mu.Lock()
	defer s.mu.Unlock()
	if conn.life.Err() != nil {
		return context.Cause(conn.life)
	}
	m.latest = conn
	if s.cfg.Name != "" && s.stage < promised {
		if err := conn.reach(promised, note{Kind: notePromised, Name: s.cfg.Name}); err != nil {
			return err
		}
	}
	m.epoch++
	err := conn.reach(reported, note{
		Kind: noteHello, Sender: s.id, Member: m.id, Epoch: m.epoch, Commutative: s.cfg.Commutative,
		Targets: s.targets, Name: s.cfg.Name, Term: s.term, Won: s.stage >= reported && s.cfg.Name != "",
	})
	if err != nil {
		return err
	}
	if s.cfg.Commutative { // nothing is replayed, so no call may be made between the note and the start
		conn.say(note{Kind: noteStart, Position: s.next - 1, Since: s.next - 1})
		s.start(conn, s.next-1)
		return nil
	}
	conn.incomplete = s.cfg.Name != "" && !m.report.Complete
	position, err := s.positionOf(conn)
	if err == nil {
		err = conn.confirmStart()
	}
	if err != nil {
		return err
	}
	answer, err := conn.askToJoin(s.startNote(conn, position))
	if err == nil {
		err = s.checkReplay(conn, position)
	}
	if err != nil {
		return err
	}
	if m.admitted != nil {
		m.since, m.admitted, m.claimed, m.behind, m.stale, m.undecided = position, nil, nil, nil, nil, nil
		m.behindAt, m.outcomes = never, nil
	}
	if answer.Stale {
		s.markStale(m, errLacksEarlier)
	}
	for n := max(m.position+1, s.oldest()); n <= position; n++ {
		if c := s.call(n); !c.void {
			s.markRun(c)
		}
	}
	s.start(conn, position)
	return nil
}

// reach takes a member to a stage by a question, and waits until it may go on.
func (conn *connection) reach(stage stage, question note) error {
	s, m := conn.sender, conn.member
	answer, err := conn.askToJoin(question)
	if err != nil {
		return err
	}
	m.stage, m.report, m.failed = stage, answer, false
	if stage == reported && !m.compared {
		m.compared = true
		s.learnEarlier(answer.Earlier)
		s.compareOutcomes(m)
	}
	s.changed.wake()
	_ = s.await(conn.life, &s.changed, func() bool { return s.stage >= stage }) // the cause says more
	return context.Cause(conn.life)
}

func (conn *connection) askToJoin(question note) (answer note, err error) {
	ctx, cancel := context.WithTimeoutCause(conn.life, joinTimeout, errNoReport)
	defer cancel()
	err = conn.unlocked(func() error {
		answer, err = conn.ask(ctx, question)
		return err
	})
	return answer, err
}

func (conn *connection) unlocked(wait func() error) error {
	conn.sender.mu.Unlock()
	err := wait()
	conn.sender.mu.Lock()
	if conn.life.Err() != nil {
		return context.Cause(conn.life)
	}
	return err
}

// positionOf returns the position after which a member that has reported can go on. If there is
// none, it excludes the member.
func (s *Sender) positionOf(conn *connection) (position uint64, err error) {
	m, report := conn.member, &conn.member.report
	if s.cfg.Name != "" && !report.Known {
		m.position = report.Last.Number
	}
	switch position = m.position; {
	case m.admitted != nil && m.reach > max(m.behindAt, s.origin.Number):
		err = errRanMeanwhile // its handlers have returned, or it would not have reported
	case m.admitted != nil:
		position = *m.admitted
	case report.Error != "":
		err = errors.New(report.Error)
	case report.Known && (report.Position < m.position || report.Position >= s.next):
		err = fmt.Errorf("it reports position %d, where the group had it at %d", report.Position, m.position)
	case report.Known:
		position = report.Position
	case !report.Saved && m.reach > 0:
		err = errors.New("it has restarted, and reports no position")
	case report.Last != s.placeOf(position) || position >= s.next:
		err = fmt.Errorf("its last call is number %d of term %d, and this writer went on from number %d of term %d",
			report.Last.Number, report.Last.Term, s.origin.Number, s.origin.Term)
	}
	if err == nil && m.admitted == nil && len(m.voids) > 0 && position >= m.voids[0] {
		err = errRanVoid(m.voids[0])
	}
	if err != nil {
		s.exclude(m, err)
		return 0, m.behind
	}
	if m.admitted == nil && report.Known {
		s.tallyUnanswered(m, report)
	}
	return position, s.checkReplay(conn, position)
}

// placeOf is for a position that is not before the origin.
func (s *Sender) placeOf(position uint64) place {
	if position > s.origin.Number {
		return place{s.term, position}
	}
	return s.origin
}

// checkReplay excludes a member that cannot be sent the calls after position.
func (s *Sender) checkReplay(conn *connection, position uint64) (err error) {
	if position+1 < s.oldest() {
		err = fmt.Errorf("it is at position %d, and the group no longer holds the calls up to %d (rpc.MaxLag)", position, s.oldest()-1)
	}
	for n := max(position, conn.checked) + 1; n < s.next && err == nil; n++ {
		c := s.call(n)
		if tooLarge := c.checkLimits(conn); tooLarge != nil && !c.void {
			err = fmt.Errorf("it cannot take call %d: %w", n, tooLarge)
		}
		conn.checked = n
	}
	if err != nil {
		s.exclude(conn.member, err)
		return conn.member.behind
	}
	return nil
}

func (s *Sender) startNote(conn *connection, position uint64) note {
	m := conn.member
	conn.earlier, conn.completeAt = s.earlier, s.next-1
	n := note{Kind: noteStart, Position: position, Last: s.placeOf(min(position, s.lastRun)), Earlier: s.earlier, Admitted: m.admitted != nil}
	if n.Admitted {
		n.Since = position
	} else {
		n.Since, n.Stale = m.since, m.stale != nil
	}
	conn.incomplete = conn.incomplete && (position < conn.completeAt || n.Stale)
	n.Complete = s.cfg.Name != "" && !conn.incomplete
	return n
}

// start has a member get the calls after position.
func (s *Sender) start(conn *connection, position uint64) {
	m := conn.member
	m.connection, m.stage, m.cause, m.newcomer, m.voids = conn, started, nil, false, nil
	m.position, conn.answered = position, position
	s.forgetFailures(m, position)
	for n := position + 1; n < s.next; n++ {
		if c := s.call(n); c.settled() {
			conn.owe(c)
		}
	}
	if m.absent {
		m.absent = false
		s.events.add(slog.LevelInfo, "rpc: a member has rejoined its group", "member", m.target, "position", position, "replayed", s.next-1-position)
	}
	if m.stale != nil { // it may have become so since the note that started it
		conn.inform(note{Kind: noteStale})
	}
	conn.tellEarlier()
	conn.catchUp((*core.Conn).Wake)
	s.resolveRefusals()
	m.tell(nil)
	s.announce()
	conn.takeReplies()
}
