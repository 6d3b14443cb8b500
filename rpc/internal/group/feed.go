package group

import (
	"errors"
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// Where the user left the choice open, calls of less than largeCall bytes go by fan-out, which
	// is quicker. But once largeBatch bytes of them are waiting, the sender's link matters more.
	largeCall, largeBatch = 16 << 10, 128 << 10
	// A call goes by unicast only when those on the feed before it have been answered. So as not
	// to wait for that often, up to followers small calls take the feed after a large one.
	followers = 256
)

// A source is the sending end of a feed of any mode.
type source interface {
	Write(...*mem.Buffer)
	// Progress says how many bytes have been written, and how many all members have.
	Progress() (written, delivered int64)
	Failed() <-chan error
	Close()
}

// A feed's members are fixed. Any change makes a new one, and calls go by fan-out meanwhile.
type feed struct {
	id          uint64
	mode        mcast.Mode
	connections []*connection
	// source is nil until the set-up has begun.
	source source
	guard  guard
	way    way

	// The sender's mu guards the rest. The calls before next have been written or passed over.
	next uint64
	// last and lastLarge are the numbers of the latest calls that it is to carry.
	last, lastLarge uint64
	// urgent is the latest call that does not need every member. Even by unicast it waits for the feed's.
	urgent *Call
	// sealed is the cost of the calls that its key has sealed.
	sealed int64
	// watched says that the goroutine of the feed is ticking.
	watched bool
	batch   []*mem.Buffer
}

// route decides whether a new call takes the feed.
func (s *Sender) route(c *Call) {
	f := s.feed
	if c.quorum < len(s.members) {
		f.urgent = c
	}
	if s.cfg.Mode != mcast.Auto || c.header+c.body >= largeCall || s.unsettled-s.unsettledCalls*callCost >= largeBatch {
		f.lastLarge = c.number
	} else if c.number-f.lastLarge > followers || !f.busy() {
		return
	}
	if f.next > f.last {
		f.next = c.number
	}
	c.feed, f.last = f.id, c.number
	if !f.watched {
		f.watched = true
		channel.Signal(s.feedWake)
	}
}

// busy reports whether some member has yet to answer a call of the feed.
func (f *feed) busy() bool {
	return slices.ContainsFunc(f.connections, func(conn *connection) bool { return conn.answered < f.last })
}

// feedCalls writes to the feed what its window allows.
func (s *Sender) feedCalls() {
	f := s.feed
	for f.next = max(f.next, s.oldest()); f.next <= f.last; f.next++ {
		c := s.call(f.next)
		if c.feed != f.id {
			continue
		}
		if slices.ContainsFunc(f.connections, (*connection).blocksFeed) {
			break
		}
		f.batch, f.sealed = append(f.batch, f.guard.protect(c.buffer)), f.sealed+c.cost()
	}
	if len(f.batch) > 0 {
		f.source.Write(f.batch...)
		clear(f.batch)
		f.batch = f.batch[:0]
	}
	if f.guard.aead != nil && f.sealed > keyLife {
		s.dropFeed(errors.New("its key is due for replacement"))
	}
}

// backlog is the cost of the calls that a member has to answer before the feed's next.
func (conn *connection) backlog() int64 {
	s := conn.sender
	return s.costBefore(max(s.feed.next, conn.answered+1)) - s.costBefore(conn.answered+1)
}

func (conn *connection) blocksFeed() bool { return conn.backlog() >= feedWindow }

// dropFeed goes over to fan-out, under mu. The connections repeat what is unanswered.
func (s *Sender) dropFeed(cause error) {
	f := s.feed
	if f == nil {
		return
	}
	s.feed = nil
	for _, conn := range f.connections {
		conn.shared = false
	}
	s.fallBack(transports.Skip{Transport: string(f.mode), Cause: cause})
	s.advance()
	s.announce()
}

// expel takes a member off the feed, and keeps it off the next for a while.
func (s *Sender) expel(conn *connection, cause error) {
	conn.holdOff(s.cfg.Patience, cause)
	if conn.shared {
		s.dropFeed(fmt.Errorf("%s left the feed: %w", conn.member.target, cause))
	}
	s.announce() // its cause is news, though the feed may be gone
}

// close frees a feed that is not, or no longer, in use.
func (f *feed) close() {
	for _, conn := range f.connections {
		conn.say(note{Kind: noteLeave, Feed: f.id})
	}
	if f.source != nil {
		f.source.Close()
	}
}
