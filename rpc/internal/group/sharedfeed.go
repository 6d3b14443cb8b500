package group

import (
	"errors"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A sharedFeed is a feed as its sender sees it. Its members are fixed: any change makes
// a new one, and calls go by fan-out meanwhile.
type sharedFeed struct {
	id          uint64
	mode        mcast.Mode
	connections []*connection
	// skipped has the better modes, which did not work.
	skipped []transports.Skip
	// end is nil until the set-up has begun.
	end   *mcast.Sender
	guard guard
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

// feedCalls writes to the feed what its window allows.
func (s *Sender) feedCalls() {
	t := s.feed
	for ; t.next < s.next && !slices.ContainsFunc(t.connections, s.blocks); t.next++ {
		c := s.call(t.next)
		if t.guard.aead != nil && c.start-t.startCost > keyLife {
			s.dropFeed(errors.New("its key is due for replacement"))
			return
		}
		t.pressure.carry(c)
		t.end.Write(t.guard.protect(c.buffer))
	}
}

// blocks reports whether a member keeps the feed from its next call. It must first
// answer all that went by unicast, so that no call can reach it early.
func (s *Sender) blocks(l *connection) bool {
	t, oldest := s.feed, l.answered+1
	return oldest < t.first || s.costBefore(t.next)-s.costBefore(oldest) >= feedWindow
}

// stalled is called at each tick.
func (t *sharedFeed) stalled() bool {
	written, delivered := t.end.Progress()
	t.strikes++
	if delivered == written || delivered != t.delivered {
		t.strikes = 0
	}
	t.written, t.delivered = written, delivered
	return t.strikes >= strikesOut
}

// dropFeed goes over to fan-out, under mu. The connections repeat what is unanswered.
func (s *Sender) dropFeed(cause error) {
	t := s.feed
	if t == nil {
		return
	}
	s.feed = nil
	s.fallBack(transports.Skip{Transport: string(t.mode), Cause: cause})
	close(t.dropped)
	for _, l := range t.connections {
		l.shared = false
	}
	if s.life.Err() == nil {
		s.advance()
	}
	s.announce()
}

// noted takes a member's note, under mu.
func (s *Sender) noted(l *connection, n *note) {
	switch {
	case n.Kind == notePosition && l.member.joining == l:
		s.reported(l, n)
	case n.Kind == noteTried:
		l.trial.end(n.Feed)
	case s.feedSetup != nil && n.Feed == s.feedSetup.id:
		select {
		case s.feedSetup.answers <- answer{l, *n}:
		default: // it says more than it was asked
		}
	case l.shared && n.Feed == s.feed.id && n.Kind == noteFailed:
		s.expel(l, errors.New(n.Error))
	}
}

// close frees a feed that is not, or no longer, in use.
func (t *sharedFeed) close() {
	for _, l := range t.connections {
		l.say(note{Kind: noteLeave, Feed: t.id})
	}
	if t.end != nil {
		t.end.Close()
	}
}
