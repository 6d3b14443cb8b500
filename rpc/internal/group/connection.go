package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

const (
	// maxPosted bounds the unanswered calls that a connection is given. A message that waits there
	// takes several times the memory of a small call that waits in the log.
	maxPosted = 1024
	never     = math.MaxUint64
)

var errDraining = errors.New("the member is shutting down")

// A connection is the sender's connection to a member, for one epoch.
type connection struct {
	sender       *Sender
	member       *member
	core         *core.Conn
	notes, calls core.Stream
	info         transports.Info
	link         *observe.Link
	life         context.Context
	end          context.CancelCauseFunc
	habit        transports.Habit
	streamEnded  chan struct{}

	// The sender's mu guards the rest. The member has answered the calls up to answered, and has
	// been sent by unicast what it needs before sent. Those from limit on are not for it, and
	// those up to checked are within its limits.
	answered, sent, limit, checked uint64
	// owed is the weight of the settled calls that it has not answered.
	owed      int64
	owedCalls int
	// refused is the call that it has refused, and waits after.
	refused *Call
	// shared says that it is on the feed.
	shared bool
	// incomplete says that a named group's member may lack calls which it once acknowledged. It
	// does not when it has answered completeAt, unless it is stale.
	incomplete bool
	completeAt uint64
	// confirmed says that the sender's term has been confirmed since the connection was made.
	confirmed bool
	// informing is the ID of the latest note that the next sender depends on, until it is answered.
	informing uint64
	// unread says that its replies are left unread, since it is in doubt.
	unread bool
	// earlier is what it has been told of earlier senders.
	earlier []mark
	// asked counts the questions, of which open are unanswered. rtt is the shortest time that one took.
	asked uint64
	open  map[uint64]chan<- note
	rtt   time.Duration
}

// dial connects to a member, and opens the two streams. The connection ends with ctx, and must be closed.
func (s *Sender) dial(ctx context.Context, m *member) (*connection, error) {
	dialled, link, err := s.cfg.Dial(ctx, m.target)
	if err != nil {
		return nil, err
	}
	conn := &connection{sender: s, member: m, core: dialled, info: dialled.Info(), link: link, limit: never, open: make(map[uint64]chan<- note), rtt: time.Second}
	conn.life, conn.end = context.WithCancelCause(ctx)
	conn.streamEnded = make(chan struct{}, 1)
	conn.openStream(&conn.notes, NotesMethod)
	conn.openStream(&conn.calls, CallsMethod)
	conn.Run()
	s.workers.Go(conn.watch)
	return conn, nil
}

func (conn *connection) openStream(stream *core.Stream, method string) {
	opening := core.NewMessage()
	opening.Header = append(opening.Header, conn.sender.cfg.Opening(method)...)
	_ = conn.core.Open(stream, opening) // it has then ended
	stream.OnEnd(func() { channel.Signal(conn.streamEnded) }, false)
}

func (conn *connection) close() {
	conn.end(mcast.ErrClosed)
	conn.link.End()
	_ = conn.core.Close() // its calls have been failed
}

func (conn *connection) draining() bool { return conn.limit != never }

// watch takes the connection down when it ends, after what has arrived on it.
func (conn *connection) watch() {
	s := conn.sender
	for refusing := conn.core.Refusing(); ; {
		ended := true
		select {
		case <-refusing:
			refusing, ended = nil, conn.core.Cause() != nil
		case <-conn.streamEnded:
		case <-conn.life.Done():
		}
		s.mu.Lock()
		conn.takeReplies()
		conn.takeNotes()
		if ended {
			s.down(conn, conn.causeOfEnd())
			s.mu.Unlock()
			return
		}
		s.drain(conn)
		s.mu.Unlock()
	}
}

// causeOfEnd looks for the member's own reason. The stream of calls may bring that first, and is
// not read while the member joins or is in doubt.
func (conn *connection) causeOfEnd() error {
	if cause := context.Cause(conn.life); cause != nil {
		return cause
	}
	for r := new(core.Received); conn.calls.TryRecv(r, conn); {
		if r.End {
			return endOf(r)
		}
	}
	return fmt.Errorf("the connection ended: %w", cmp.Or(conn.core.Cause(), core.ErrEnded))
}

// Habit implements [transports.Job]. Run belongs on the polling goroutine however long the callers
// take, since the link would otherwise stop polling for the other replies.
func (conn *connection) Habit() *transports.Habit {
	conn.habit.Owed.Store(0)
	return &conn.habit
}

// Run is called by the link when something has arrived.
func (conn *connection) Run() {
	s := conn.sender
	s.mu.Lock()
	conn.takeReplies()
	conn.takeNotes()
	woken := s.waking.Load() > 0
	if !woken {
		s.advance()
	}
	s.mu.Unlock()
	if woken {
		runtime.Gosched() // so that their next calls leave together
	}
}

// takeReplies acts, under mu, on the replies that have arrived.
func (conn *connection) takeReplies() {
	s := conn.sender
	conn.readReplies()
	s.resumeReading()
	s.trim()
	s.progressed.wake()
}

func (conn *connection) readReplies() {
	s, m := conn.sender, conn.member
	var r core.Received
	for m.connection == conn {
		conn.unread = s.inDoubt(m)
		if conn.unread {
			return
		}
		if conn.incomplete && conn.answered >= conn.completeAt && m.stale == nil {
			conn.incomplete = false
			conn.inform(note{Kind: noteComplete}) // if that is lost, it is told when it rejoins
		}
		if !conn.calls.TryRecv(&r, conn) {
			return
		}
		if err := conn.receiveReply(&r); err != nil {
			s.down(conn, err)
		}
	}
}

func (conn *connection) receiveReply(r *core.Received) error {
	s, m := conn.sender, conn.member
	if r.End {
		return endOf(r)
	}
	if conn.refused != nil || conn.answered+1 == s.next {
		return violation("it answered out of turn")
	}
	c, outcome := s.call(conn.answered+1), s.cfg.Outcome(r.Header)
	if c.void && outcome != Refused {
		m.behindAt = min(m.behindAt, c.number)
		s.exclude(m, errRanVoid(c.number))
		return nil
	}
	conn.answered++
	conn.repay(c)
	if observe.Watching.Load() {
		c.timeAnswer(m)
	}
	c.takeReply(conn, r.Header, r.Body)
	s.record(conn, c, outcome)
	s.evictLaggards()
	if conn.answered+1 == conn.limit {
		return errDraining
	}
	return nil
}

// catchUp sends by unicast the calls that the member has not been sent. It stops at one that
// the feed is to bring, so that none arrives early. Then it tells the link.
func (conn *connection) catchUp(tell func(*core.Conn)) {
	s := conn.sender
	conn.sent = max(conn.sent, conn.answered+1)
	first := conn.sent
	for end := min(s.next, conn.limit, conn.answered+1+maxPosted); conn.sent < end; conn.sent++ {
		c := s.call(conn.sent)
		if conn.shared && c.feed == s.feed.id {
			break
		}
		conn.calls.Queue(c.message())
	}
	if conn.sent > first {
		tell(conn.core)
	}
}

// drain gives a member no more calls, and lets it answer those that it has.
func (s *Sender) drain(conn *connection) {
	if conn.member.connection != conn || conn.answered+1 == s.next {
		s.down(conn, errDraining)
		return
	}
	conn.limit, conn.member.cause = s.next, errDraining
	if conn.shared {
		s.dropFeed(fmt.Errorf("%s is shutting down", conn.member.target))
	}
	s.announce()
}

// down ends a connection, under mu, and fails the calls that it has not answered.
func (s *Sender) down(conn *connection, cause error) {
	m := conn.member
	conn.end(cause)
	if m.connection != conn {
		return
	}
	if errors.Is(cause, mcast.ErrFenced) && s.life.Err() == nil {
		s.stop(cause)
		return
	}
	end := min(s.next, conn.limit)
	m.connection, m.cause, m.reach = nil, cause, max(m.reach, end-1)
	s.reportAbsence(m, cause)
	unanswered := make([]*Call, 0, end-conn.answered-1)
	for n := conn.answered + 1; n < end; n++ {
		unanswered = append(unanswered, s.call(n))
	}
	// They may be so many that the other members' calls would wait.
	s.workers.Go(func() {
		for calls := range slices.Chunk(unanswered, stepSize) {
			s.mu.Lock()
			for _, c := range calls {
				c.lose(conn, cause)
			}
			s.mu.Unlock()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.resumeReading()
		s.progressed.wake()
		s.advance()
	})
	if conn.shared {
		s.dropFeed(fmt.Errorf("%s went down: %w", m.target, cause))
	}
	s.resolveRefusals()
	s.progressed.wake()
	s.announce()
}
