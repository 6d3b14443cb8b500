package group

import (
	"errors"
	"fmt"
	"sync"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// maxPosted bounds the unanswered calls that a connection is given. A message that waits there
// takes several times the memory of a small call that waits in the log.
const maxPosted = 1024

// A connection is the sender's connection to a member, for one epoch.
type connection struct {
	sender       *Sender
	member       *member
	conn         *core.Conn
	notes, calls core.Stream
	info         transports.Info
	link         *observe.Link
	// ended is closed when the connection is taken down.
	ended chan struct{}

	// The sender's mu guards these. The member has answered the calls up to answered,
	// and has been sent by unicast what it needs before sent. Those from end on are
	// not for it.
	answered, sent, end uint64
	// refused is the call that it has refused, and waits after.
	refused *Call
	// shared says that it is on the feed.
	shared bool
	lag
	trial trial
}

func newConnection(s *Sender, at *member, conn *core.Conn, link *observe.Link) *connection {
	l := &connection{sender: s, member: at, conn: conn, info: conn.Info(), link: link, ended: make(chan struct{}), end: never}
	l.open(&l.notes, NotesMethod)
	l.open(&l.calls, CallsMethod)
	return l
}

func (l *connection) open(stream *core.Stream, method string) {
	m := core.NewMessage()
	m.Header = append(m.Header, l.sender.cfg.Opening(method)...)
	_ = l.conn.Open(stream, m) // its reader gets the error
}

func (l *connection) say(n note) { l.notes.Post(n.message(), false) }

func (l *connection) draining() bool { return l.end != never }

// serve acts on what arrives until the connection ends.
func (l *connection) serve() {
	var notes sync.WaitGroup
	notes.Go(l.readNotes)
	for open := true; open; {
		var r core.Received
		err := l.calls.Recv(&r, l.ended)
		open = l.act(func() error { return l.receiveReply(&r, err) })
	}
	l.link.End()
	_ = l.conn.Close() // its calls have been failed
	notes.Wait()
}

// readNotes also hears that the server is shutting down.
func (l *connection) readNotes() {
	cancel := l.conn.Refusing()
	for open := true; open; {
		var r core.Received
		err := l.notes.Recv(&r, cancel)
		switch {
		case err != nil && l.conn.Cause() != nil:
			return // serve takes the connection down, after the replies that have arrived
		case errors.Is(err, core.ErrCancelled):
			cancel = l.ended
			open = l.act(func() error {
				l.sender.drain(l)
				return nil
			})
		default:
			open = l.act(func() error { return l.receiveNote(&r, err) })
		}
	}
}

// act calls f under the sender's mu, and takes the connection down if that fails. It
// returns false instead once the connection is down.
func (l *connection) act(f func() error) bool {
	l.sender.mu.Lock()
	defer l.sender.mu.Unlock()
	if l.member.connection != l && l.member.joining != l {
		return false
	}
	err := f()
	if err != nil {
		l.sender.down(l, err)
	}
	return err == nil
}

// endOf takes the result of a Recv, and says why the stream has ended, if it has.
func endOf(r *core.Received, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("the connection ended: %w", err)
	case !r.End:
		return nil
	}
	n, err := parseNote(r.Header)
	if err != nil || n.Kind != noteRefused {
		return violation("it closed a stream")
	}
	return errors.New(n.Error)
}

func (l *connection) receiveNote(r *core.Received, err error) error {
	if err := endOf(r, err); err != nil {
		return err
	}
	n, err := parseNote(r.Header)
	if err == nil {
		l.sender.noted(l, &n)
	}
	return err
}

func (l *connection) receiveReply(r *core.Received, err error) error {
	s := l.sender
	if err := endOf(r, err); err != nil {
		return err
	}
	if l.member.joining == l || l.refused != nil || l.answered+1 == s.next {
		return violation("it answered out of turn")
	}
	l.answered++
	c := s.call(l.answered)
	l.repay(c)
	s.record(l, c, s.cfg.Outcome(r.Header))
	if l.member.connection == l {
		c.answer(l.member, Reply{Header: r.Header, Body: r.Body, Stale: l.member.stale != nil}, nil)
	} else {
		c.answer(l.member, Reply{}, l.member.cause)
	}
	s.resolveRefusals()
	s.endIfDrained(l)
	s.trim()
	s.advance()
	return nil
}

// catchUp sends by unicast the calls that the member has not been sent.
func (l *connection) catchUp() {
	end := min(l.sender.next, l.end, l.answered+1+maxPosted)
	for l.sent = max(l.sent, l.answered+1); l.sent < end; l.sent++ {
		l.calls.Post(l.sender.call(l.sent).message(), false)
	}
}
