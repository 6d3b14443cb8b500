package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// reportTimeout is how long a member that has been reached may take to report its position.
const reportTimeout = 10 * time.Second

var (
	errJoining  = errors.New("the member has not been reached yet")
	errDraining = errors.New("the member is shutting down")
	errNoReport = fmt.Errorf("it did not report its position in %v: its last handler still runs, or its server is short of memory", reportTimeout)
)

// A member is what the sender knows of one target, across its connections. The
// sender's mu guards it.
type member struct {
	target string
	id     uint64
	epoch  uint64
	// connection is nil while it gets no calls, and joining is one on which it has yet
	// to report its position.
	connection, joining *connection
	cause               error
	// absent says that the log of events has it as out of the group.
	absent bool
	standing
	// quit ends the goroutine that keeps it connected.
	quit context.CancelFunc
	// waiting are to be told the outcome of the next attempt to reach it.
	waiting []chan<- error
	// It is kept off feeds until shunnedUntil, also if it joins again.
	shunnedUntil time.Time
	shuns        *backoff.ExponentialBackOff
}

func (at *member) up() bool { return at.connection != nil && !at.connection.draining() }

func (at *member) away() bool { return !at.up() }

// shun keeps the member off feeds for a while. All the time since the last such while
// is to its credit, since feeds also end for reasons that are not its fault.
func (at *member) shun(now time.Time) {
	at.shunnedUntil = now.Add(waitAfter(at.shuns, now.Sub(at.shunnedUntil)))
}

func (at *member) tell(outcome error) {
	if outcome != nil {
		outcome = fmt.Errorf("%s: %w", at.target, outcome)
	}
	for _, c := range at.waiting {
		c <- outcome
	}
	at.waiting = nil
}

func (s *Sender) memberOf(target string) *member {
	if i := slices.IndexFunc(s.members, func(at *member) bool { return at.target == target }); i >= 0 {
		return s.members[i]
	}
	return nil
}

func (s *Sender) addMember(target string) *member {
	at := s.former[target]
	delete(s.former, target)
	if at == nil {
		at = &member{target: target, id: random64(), quit: func() {}, shuns: newBackoff(2*s.cfg.Patience, time.Minute)}
	}
	s.members = append(s.members, at)
	return at
}

// disconnect takes a member down, and ends the attempts to reach it.
func (s *Sender) disconnect(at *member, cause error) {
	at.quit()
	at.admitted = nil
	if at.joining != nil {
		close(at.joining.ended)
		at.joining = nil
	}
	if at.connection != nil {
		s.down(at.connection, cause)
	}
	at.cause = cause
	s.announce()
}

// join starts to keep a member connected, under mu. The outcome of the first attempt
// goes to first, which must have room.
func (s *Sender) join(at *member, first chan<- error) {
	s.disconnect(at, errJoining)
	at.waiting = append(at.waiting, first)
	var ctx context.Context
	ctx, at.quit = context.WithCancel(s.life)
	s.workers.Go(func() {
		retry := newBackoff(50*time.Millisecond, 5*time.Second)
		for {
			l := s.connect(ctx, at)
			started := time.Now()
			if l != nil {
				s.serve(l)
			}
			if s.cfg.ManualRejoin || !sleep(ctx, waitAfter(retry, time.Since(started))) {
				return
			}
		}
	})
}

// connect starts a member's next epoch, or returns nil.
func (s *Sender) connect(ctx context.Context, at *member) *connection {
	conn, link, err := s.cfg.Dial(ctx, at.target)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		if err == nil {
			s.workers.Go(func() { _ = conn.Close() }) // nothing was sent on it
		}
		return nil
	case err != nil:
		s.failJoin(at, err)
		return nil
	}
	at.epoch++
	l := newConnection(s, at, conn, link)
	at.joining = l
	hello := note{Kind: noteHello, Sender: s.id, Member: at.id, Epoch: at.epoch}
	if s.cfg.Commutative {
		l.say(hello)
		s.start(l, s.next-1)
	} else {
		hello.Name, hello.Known = s.name, at.untouched()
		l.say(hello)
	}
	return l
}

// serve returns when a connection has ended.
func (s *Sender) serve(l *connection) {
	timeout := time.AfterFunc(reportTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.member.joining == l {
			s.down(l, errNoReport)
		}
	})
	defer timeout.Stop()
	l.serve()
}

// start has a member that is joining get the calls after position.
func (s *Sender) start(l *connection, position uint64) {
	at := l.member
	at.connection, at.joining, at.cause, at.newcomer = l, nil, nil, false
	at.position, l.answered = position, position
	hello := note{Kind: noteHello, First: position + 1}
	if !s.cfg.Commutative {
		hello.Position, hello.Since, hello.Stale = min(position, s.lastRun), at.since+1, at.stale != nil
		if hello.Stale {
			hello.Since += s.earlierCalls()
		} else if at.admitted != nil {
			hello.Earlier = s.earlier[:min(len(s.earlier), maxEarlier)]
		}
	}
	at.admitted = nil
	l.say(hello)
	for n := position + 1; n < s.next; n++ {
		if c := s.call(n); c.settled() {
			l.owed += c.weight
			l.owedCalls++
		}
	}
	l.catchUp()
	if at.absent {
		at.absent = false
		s.events.add(slog.LevelInfo, "rpc: a member has rejoined its group", "member", at.target, "position", position, "replayed", s.next-1-position)
	}
	at.tell(nil)
	s.trim()
	s.keepTicking()
	s.announce()
}

// failJoin ends an attempt to reach a member.
func (s *Sender) failJoin(at *member, cause error) {
	at.cause, at.admitted = cause, nil
	if at.behind != nil {
		at.quit()
	}
	s.reportAbsence(at, cause)
	at.tell(cause)
}

func (s *Sender) reportAbsence(at *member, cause error) {
	if at.absent || errors.Is(cause, mcast.ErrClosed) || errors.Is(cause, errJoining) {
		return
	}
	at.absent = true
	level := slog.LevelWarn
	if errors.Is(cause, mcast.ErrRemoved) {
		level = slog.LevelInfo
	}
	s.events.add(level, "rpc: a member has left its group", "member", at.target, "position", at.position, "error", cause)
}

// down ends a connection, under mu, and fails the calls that it has not answered.
func (s *Sender) down(l *connection, cause error) {
	at := l.member
	if at.joining == l {
		at.joining = nil
		close(l.ended)
		s.failJoin(at, cause)
		s.announce()
	}
	if at.connection != l {
		return
	}
	at.connection, at.cause = nil, cause
	at.reach = max(at.reach, min(s.next, l.end)-1)
	close(l.ended)
	s.reportAbsence(at, cause)
	// An answer may evict another member, and so trim the log.
	var unanswered []*Call
	for n := l.answered + 1; n < min(s.next, l.end); n++ {
		unanswered = append(unanswered, s.call(n))
	}
	for _, c := range unanswered {
		c.answer(at, Reply{}, cause)
	}
	if l.shared {
		s.dropFeed(fmt.Errorf("%s went down: %w", at.target, cause))
	} else if s.feedSetup != nil {
		s.noted(l, &note{Kind: noteFailed, Feed: s.feedSetup.id, Error: cause.Error()})
	}
	s.resolveRefusals()
	s.trim()
	s.announce()
}

// drain gives a member no more calls, and lets it answer those that it has.
func (s *Sender) drain(l *connection) {
	if l.member.joining == l {
		s.down(l, errDraining)
	}
	if l.member.connection != l || l.draining() {
		return
	}
	l.end, l.member.cause = s.next, errDraining
	if l.shared {
		s.dropFeed(fmt.Errorf("%s is shutting down", l.member.target))
	}
	s.announce()
	s.endIfDrained(l)
}

func (s *Sender) endIfDrained(l *connection) {
	if l.answered+1 == l.end {
		s.down(l, errDraining)
	}
}

const never = math.MaxUint64
