package group

import (
	"errors"
	"slices"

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

// close frees a feed that is not, or no longer, the trunk.
func (t *trunk) close() {
	for _, l := range t.lines {
		sendNote(l.conn, note{Kind: noteLeave, Feed: t.id}, nil)
	}
	t.tap.close()
	t.route.close()
}
