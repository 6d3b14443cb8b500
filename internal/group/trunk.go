package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A trunk is a feed as its sender sees it. Its members are fixed: any change makes
// a new one, and calls go by fan-out meanwhile.
type trunk struct {
	id    uint64
	mode  mcast.Mode
	lines []*line
	// skipped has the better modes, which did not work.
	skipped []transports.Skip
	tap     tap[feed.Sender]
	guard   guard
	// route is nil without a switch.
	route *route
	// answers brings the members' notes during set-up.
	answers chan answer
	// dropped is closed when it has been given up.
	dropped chan struct{}

	// The sender's mu guards these. It has carried the calls from first to before next.
	first, next uint64
	startCost   int64
	// written and delivered are its progress at the last tick, and strikes counts ticks
	// without any.
	written, delivered int64
	strikes            int
	pressure           pressure
}

// feedCalls writes to the trunk what its window allows.
func (s *Sender) feedCalls() {
	t := s.trunk
	for ; t.next < s.next && !slices.ContainsFunc(t.lines, s.blocks); t.next++ {
		c := s.call(t.next)
		if t.guard.aead != nil && c.start-t.startCost > keyLife {
			s.dropTrunk(errors.New("its key is due for replacement"))
			return
		}
		t.pressure.carry(c)
		b := t.guard.protect(c.buffer)
		t.tap.lease.Driver.Do(func() { t.tap.end.Write(b) })
	}
}

// blocks reports whether a member keeps the trunk from its next call. It must first
// answer all that went by unicast, so that no call can reach it early.
func (s *Sender) blocks(l *line) bool {
	t, oldest := s.trunk, l.answered+1
	return oldest < t.first || s.costBefore(t.next)-s.costBefore(oldest) >= feedWindow
}

// stalled is called at each tick.
func (t *trunk) stalled() bool {
	written, delivered := t.progress()
	if t.strikes++; delivered == written || delivered != t.delivered {
		t.strikes = 0
	}
	t.written, t.delivered = written, delivered
	return t.strikes >= strikesOut
}

func (t *trunk) progress() (written, delivered int64) {
	t.tap.lease.Driver.Inspect(func() { written, delivered = t.tap.end.Progress() })
	return written, delivered
}

// dropTrunk goes over to fan-out, under mu. The lines repeat what is unanswered.
func (s *Sender) dropTrunk(cause error) {
	t := s.trunk
	if t == nil {
		return
	}
	s.trunk = nil
	s.fallBack(transports.Skip{Transport: string(t.mode), Cause: cause})
	close(t.dropped)
	for _, l := range t.lines {
		l.shared = false
	}
	if s.life.Err() == nil {
		s.advance()
	}
	s.announce()
}

// noted takes a member's note, under mu.
func (s *Sender) noted(l *line, n *note) {
	switch {
	case n.Kind == noteRefused:
		s.down(l, errors.New(n.Error))
	case n.Kind == noteTried:
		l.trial.end(n.Feed)
	case s.draft != nil && n.Feed == s.draft.id:
		select {
		case s.draft.answers <- answer{l, *n}:
		default: // it says more than it was asked
		}
	case l.shared && n.Feed == s.trunk.id && n.Kind == noteFailed:
		s.expel(l, errors.New(n.Error))
	}
}

// startFeeding makes the first attempt at a feed, and keeps one up from then on.
func (s *Sender) startFeeding(ctx context.Context) error {
	// Where the user named the mode, patience is all that is left.
	wait := s.cfg.Patience
	if s.cfg.Mode != mcast.Auto {
		wait *= 10
	}
	t, err := s.build(ctx, wait)
	if err != nil && s.cfg.Mode != mcast.Auto {
		return err
	}
	s.workers.Go(func() { s.keepFeeding(t) })
	return nil
}

// keepFeeding replaces each feed that is dropped, starting with t, which may be nil.
func (s *Sender) keepFeeding(t *trunk) {
	// A feed that has worked probably will again, and a switch is there to be used.
	// Multicast that has never worked probably never will.
	const least = 20 * time.Millisecond
	afterDrop, afterFailure := backoff{least: least, most: time.Second}, backoff{least: least, most: 30 * time.Second}
	if s.cfg.Switch != "" {
		afterFailure.most = 2 * time.Second
	}
	for {
		if started := time.Now(); t != nil {
			s.keep(t)
			afterFailure.last = 0
			sleep(s.life, afterDrop.after(time.Since(started)))
		} else {
			s.rest(afterFailure.after(0))
		}
		if s.life.Err() != nil {
			return
		}
		t, _ = s.build(s.life, s.cfg.Patience) // Status has the cause
	}
}

// rest waits after a failure. A change among the members is a reason to try sooner.
func (s *Sender) rest(d time.Duration) {
	const soonest = 100 * time.Millisecond
	if sleep(s.life, min(d, soonest)) {
		select {
		case <-time.After(d - soonest):
		case <-s.stirred:
		case <-s.life.Done():
		}
	}
}

// keep watches over the trunk until it is dropped, and then frees it.
func (s *Sender) keep(t *trunk) {
	defer t.close()
	var broken <-chan error
	if t.route != nil {
		broken = t.route.broken
	}
	for {
		var cause error
		var again <-chan time.Time
		s.mu.Lock()
		for _, l := range s.candidates() {
			if !l.shared {
				if again = time.After(max(s.cfg.Patience, time.Until(l.seat.shunnedUntil)/8)); l.fit() {
					s.dropTrunk(fmt.Errorf("the feed is being made anew, to take in %s", l.seat.target))
				}
			}
		}
		s.mu.Unlock()
		select {
		case <-t.dropped:
			return
		case cause = <-t.tap.failed:
		case cause = <-broken:
		case <-again:
		case <-s.stirred:
		}
		if cause != nil {
			s.mu.Lock()
			s.dropTrunk(cause)
			s.mu.Unlock()
		}
	}
}

// close frees a feed that is not, or no longer, the trunk.
func (t *trunk) close() {
	for _, l := range t.lines {
		sendNote(l.conn, note{Kind: noteLeave, Feed: t.id}, nil)
	}
	t.tap.close()
	t.route.close()
}
