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
	conn         *core.Conn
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
	// completing says that it is being told so, and confirmed that the sender's term has been
	// confirmed since the connection was made.
	completing, confirmed bool
	// unread says that its replies are left unread, since it is in doubt.
	unread bool
	// earlier is what it has been told of earlier senders.
	earlier []mark
	// asked counts the questions, of which open are unanswered. rtt is the shortest time that one took.
	asked uint64
	open  map[uint64]chan<- note
	rtt   time.Duration
}

func newConnection(ctx context.Context, s *Sender, at *member, conn *core.Conn, link *observe.Link) *connection {
	l := &connection{sender: s, member: at, conn: conn, info: conn.Info(), link: link, limit: never, open: make(map[uint64]chan<- note), rtt: time.Second}
	l.life, l.end = context.WithCancelCause(ctx)
	l.streamEnded = make(chan struct{}, 1)
	l.openStream(&l.notes, NotesMethod)
	l.openStream(&l.calls, CallsMethod)
	l.Run()
	s.workers.Go(l.watch)
	return l
}

func (l *connection) openStream(stream *core.Stream, method string) {
	m := core.NewMessage()
	m.Header = append(m.Header, l.sender.cfg.Opening(method)...)
	_ = l.conn.Open(stream, m) // it has then ended
	stream.OnEnd(func() { signal(l.streamEnded) }, false)
}

func (l *connection) close() {
	l.end(mcast.ErrClosed)
	l.link.End()
	_ = l.conn.Close() // its calls have been failed
}

func (l *connection) draining() bool { return l.limit != never }

// watch takes the connection down when it ends, after what has arrived on it.
func (l *connection) watch() {
	s := l.sender
	for refusing := l.conn.Refusing(); ; {
		ended := true
		select {
		case <-refusing:
			refusing, ended = nil, l.conn.Cause() != nil
		case <-l.streamEnded:
		case <-l.life.Done():
		}
		s.mu.Lock()
		l.takeReplies()
		l.takeNotes()
		if ended {
			s.down(l, cmp.Or(context.Cause(l.life), fmt.Errorf("the connection ended: %w", cmp.Or(l.conn.Cause(), core.ErrEnded))))
			s.mu.Unlock()
			return
		}
		s.drain(l)
		s.mu.Unlock()
	}
}

// Habit implements [transports.Job]. Run belongs on the polling goroutine however long the callers
// take, since the link would otherwise stop polling for the other replies.
func (l *connection) Habit() *transports.Habit {
	l.habit.Owed.Store(0)
	return &l.habit
}

// Run is called by the link when something has arrived.
func (l *connection) Run() {
	s := l.sender
	s.mu.Lock()
	l.takeReplies()
	l.takeNotes()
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
func (l *connection) takeReplies() {
	s := l.sender
	l.readReplies()
	s.resumeReading()
	s.trim()
	s.progressed.wake()
}

func (l *connection) readReplies() {
	s, at := l.sender, l.member
	var r core.Received
	for at.connection == l {
		l.unread = s.inDoubt(at)
		if l.unread {
			return
		}
		if l.incomplete && l.answered >= l.completeAt && at.stale == nil {
			l.complete()
		}
		if !l.calls.TryRecv(&r, l) {
			return
		}
		if err := l.receiveReply(&r); err != nil {
			s.down(l, err)
		}
	}
}

// complete tells a member that it has caught up. Flush waits until it has saved that, or the next
// writer might not count it.
func (l *connection) complete() {
	s := l.sender
	l.incomplete, l.completing = false, true
	s.workers.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, _ = l.askToJoin(note{Kind: noteComplete}) // after a failure, it is told when it rejoins
		l.completing = false
		s.progressed.wake()
	})
}

func (l *connection) receiveReply(r *core.Received) error {
	s, at := l.sender, l.member
	if r.End {
		return endOf(r)
	}
	if l.refused != nil || l.answered+1 == s.next {
		return violation("it answered out of turn")
	}
	c, outcome := s.call(l.answered+1), s.cfg.Outcome(r.Header)
	if c.void && outcome != Refused {
		s.exclude(at, errRanVoid(c.number))
		return nil
	}
	l.answered++
	l.repay(c)
	if observe.Watching.Load() {
		c.timeAnswer(at)
	}
	c.takeReply(l, r.Header, r.Body)
	s.record(l, c, outcome)
	s.evictLaggards()
	if l.answered+1 == l.limit {
		return errDraining
	}
	return nil
}

// catchUp sends by unicast the calls that the member has not been sent. It stops at one that
// the feed is to bring, so that none arrives early. Then it tells the link.
func (l *connection) catchUp(tell func(*core.Conn)) {
	s := l.sender
	l.sent = max(l.sent, l.answered+1)
	first := l.sent
	for end := min(s.next, l.limit, l.answered+1+maxPosted); l.sent < end; l.sent++ {
		c := s.call(l.sent)
		if l.shared && c.feed == s.feed.id {
			break
		}
		l.calls.Queue(c.message())
	}
	if l.sent > first {
		tell(l.conn)
	}
}

// drain gives a member no more calls, and lets it answer those that it has.
func (s *Sender) drain(l *connection) {
	if l.member.connection != l || l.answered+1 == s.next {
		s.down(l, errDraining)
		return
	}
	l.limit, l.member.cause = s.next, errDraining
	if l.shared {
		s.dropFeed(fmt.Errorf("%s is shutting down", l.member.target))
	}
	s.announce()
}

// down ends a connection, under mu, and fails the calls that it has not answered.
func (s *Sender) down(l *connection, cause error) {
	at := l.member
	l.end(cause)
	if at.connection != l {
		return
	}
	if errors.Is(cause, mcast.ErrFenced) && s.life.Err() == nil {
		s.stop(cause)
		return
	}
	end := min(s.next, l.limit)
	at.connection, at.cause, at.reach = nil, cause, max(at.reach, end-1)
	s.reportAbsence(at, cause)
	unanswered := make([]*Call, 0, end-l.answered-1)
	for n := l.answered + 1; n < end; n++ {
		unanswered = append(unanswered, s.call(n))
	}
	// They may be so many that the other members' calls would wait.
	s.workers.Go(func() {
		for calls := range slices.Chunk(unanswered, stepSize) {
			s.mu.Lock()
			for _, c := range calls {
				c.lose(l, cause)
			}
			s.mu.Unlock()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.resumeReading()
		s.progressed.wake()
		s.advance()
	})
	if l.shared {
		s.dropFeed(fmt.Errorf("%s went down: %w", at.target, cause))
	}
	s.resolveRefusals()
	s.progressed.wake()
	s.announce()
}
