package group

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

var (
	errJoining  = errors.New("the member has not been reached yet")
	errDraining = errors.New("the member is shutting down")
)

// A seat is a member's place in the group, which outlasts its connections. The sender's
// mu guards it.
type member struct {
	target     string
	id         uint64
	epoch      uint64
	connection *connection // nil while it is down
	cause      error
	// quit ends the goroutine that keeps it filled.
	quit context.CancelFunc
	// waiting are to be told the outcome of the next attempt to reach it.
	waiting []chan<- error
	// It is kept off feeds until shunnedUntil, also if it joins again.
	shunnedUntil time.Time
	shuns        backoff
}

// shun keeps the member off feeds for a while. All the time since the last such while
// is to its credit, since feeds also end for reasons that are not its fault.
func (at *member) shun(now time.Time) {
	at.shunnedUntil = now.Add(at.shuns.after(now.Sub(at.shunnedUntil)))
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
	if delete(s.former, target); at == nil {
		at = &member{target: target, id: random64(), quit: func() {}, shuns: backoff{least: 2 * s.cfg.Patience, most: time.Minute}}
	}
	s.members = append(slices.Clip(s.members), at)
	return at
}

// vacate takes a member down, and ends the attempts to reach it.
func (s *Sender) vacate(at *member, cause error) {
	if at.quit(); at.connection != nil {
		s.down(at.connection, cause)
	}
	at.cause = cause
	s.announce()
}

// join starts to fill a seat, under mu. The outcome of the first attempt goes to first,
// which must have room.
func (s *Sender) join(at *member, first chan<- error) {
	s.vacate(at, errJoining)
	at.waiting = append(at.waiting, first)
	var ctx context.Context
	ctx, at.quit = context.WithCancel(s.life)
	s.workers.Go(func() {
		retry := backoff{least: 50 * time.Millisecond, most: 5 * time.Second}
		for {
			l := s.connect(ctx, at)
			started := time.Now()
			if l != nil {
				l.serve()
			}
			if s.cfg.ManualRejoin || !sleep(ctx, retry.after(time.Since(started))) {
				return
			}
		}
	})
}

// connect starts a member's next epoch, or returns nil.
func (s *Sender) connect(ctx context.Context, at *member) *connection {
	conn, err := s.cfg.Dial(context.WithValue(ctx, lineKey{}, true), at.target)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		if err == nil {
			s.workers.Go(func() { _ = conn.Close() }) // nothing was sent on it
		}
		return nil
	case err != nil:
		at.cause = err
		at.tell(err)
		return nil
	}
	at.epoch++
	at.connection, at.cause = newConnection(s, at, conn), nil
	at.tell(nil)
	s.announce()
	return at.connection
}

// down ends a connection, under mu, and fails the calls that it has not answered.
func (s *Sender) down(l *connection, cause error) {
	at := l.member
	if at.connection != l {
		return
	}
	at.connection, at.cause = nil, cause
	close(l.ended)
	for n := l.answered + 1; n < min(s.next, l.end); n++ {
		s.call(n).answer(at, nil, nil, cause)
	}
	if l.shared {
		s.dropFeed(fmt.Errorf("%s went down: %w", at.target, cause))
	} else if s.draft != nil {
		s.noted(l, &note{Kind: noteFailed, Feed: s.draft.id, Error: cause.Error()})
	}
	s.trim()
	s.announce()
}

// drain gives a member no more calls, and lets it answer those that it has.
func (s *Sender) drain(l *connection) {
	if l.member.connection != l || l.draining() {
		return
	}
	if l.end, l.member.cause = s.next, errDraining; l.shared {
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
