package group

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A connection is the sender's connection to a member, for one epoch.
type connection struct {
	sender *Sender
	member *member
	conn   oldConn
	info   transports.Info
	link   *observe.Link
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

	// Events wait here for serve, which may do what a transport's handler may not.
	mu     sync.Mutex
	events []func()
	ready  chan struct{}
}

func newConnection(s *Sender, at *member, conn oldConn) *connection {
	l := &connection{
		sender: s, member: at, conn: conn, info: conn.Info(), link: observe.NewLink(conn),
		ended: make(chan struct{}), ready: make(chan struct{}, 1), end: never,
	}
	conn.Start((*connectionEvents)(l))
	return l
}

// open starts a stream with a hello, under the sender's mu.
func (l *connection) open(stream oldStreamID, hello note) {
	hello.Kind, hello.Sender, hello.Member, hello.Epoch = noteHello, l.sender.id, l.member.id, l.member.epoch
	text, _ := json.Marshal(hello) // it cannot fail
	l.conn.Send(&oldOutgoing{Stream: stream, Flags: oldOpen, Header: text, Notify: notifier(nil)})
}

func (l *connection) draining() bool { return l.end != never }

// serve acts on what arrives until the connection ends. It waits in the transport, which
// therefore keeps polling.
func (l *connection) serve() {
	var batch []func()
	for l.conn.Wait(callStream, l.ready, l.ended) {
		l.mu.Lock()
		batch, l.events = l.events, batch[:0]
		l.mu.Unlock()
		l.sender.mu.Lock()
		for _, act := range batch {
			if l.member.connection == l || l.member.joining == l {
				act()
			}
		}
		l.sender.mu.Unlock()
		clear(batch)
	}
	l.link.End()
	_ = l.conn.Close() // its calls have been failed
}

// catchUp sends by unicast the calls that the member has not been sent.
func (l *connection) catchUp() {
	for l.sent = max(l.sent, l.answered+1); l.sent < min(l.sender.next, l.end); l.sent++ {
		c := l.sender.call(l.sent)
		c.buffer.Retain()
		b, out := c.buffer.Bytes(), &loan{buffer: c.buffer}
		out.oldOutgoing = oldOutgoing{Stream: callStream, Header: b[:prefixSize+c.header], Notify: out}
		if c.void { // with no header, it is sure to be refused
			out.Header = b[:prefixSize]
		} else if c.body > 0 {
			out.body[0] = b[len(out.Header):][:c.body]
			out.Body = out.body[:]
		}
		l.conn.Send(&out.oldOutgoing)
	}
}

// receive takes a message, whose memory is the garbage collector's.
func (l *connection) receive(m *oldMessage) error {
	s := l.sender
	switch {
	case m.Oversize > 0:
		return violation("it sent a message of %d bytes", m.Oversize)
	case m.Flags&oldClose != 0:
		return violation("it closed a stream; is it a release without groups?")
	case m.Stream == noteStream:
		n, err := parseNote(m)
		if err == nil {
			s.noted(l, &n)
		}
		return err
	case l.member.joining == l || l.refused != nil:
		return violation("it answered out of turn")
	case len(m.Header) < numberSize || le.Uint64(m.Header) != l.answered+1 || l.answered+1 == s.next:
		return violation("it answered out of turn")
	}
	l.answered++
	c := s.call(l.answered)
	l.repay(c)
	header := m.Header[numberSize:]
	s.record(l, c, s.cfg.Outcome(header))
	if l.member.connection == l {
		c.answer(l.member, Reply{Header: header, Body: m.Body, Stale: l.member.stale != nil}, nil)
	} else {
		c.answer(l.member, Reply{}, l.member.cause)
	}
	s.resolveRefusals()
	s.endIfDrained(l)
	s.trim()
	s.advance()
	return nil
}

// connectionEvents is a connection as its transport sees it. What it queues holds its receipt,
// so the transport's windows bound the queue.
type connectionEvents connection

func (e *connectionEvents) queue(act func()) {
	e.mu.Lock()
	e.events = append(e.events, act)
	e.mu.Unlock()
	signal(e.ready)
}

func (e *connectionEvents) OnMessage(m *oldMessage) transports.Job {
	l, msg := (*connection)(e), *m
	e.queue(func() {
		l.conn.Release(msg.Receipt)
		if err := l.receive(&msg); err != nil {
			l.sender.down(l, err)
		}
	})
	return nil
}

func (e *connectionEvents) OnReset(oldStreamID) { e.OnClose(violation("it reset a stream")) }
func (e *connectionEvents) OnDrain()                    { e.queue(func() { e.sender.drain((*connection)(e)) }) }

func (e *connectionEvents) OnClose(cause error) {
	e.queue(func() { e.sender.down((*connection)(e), fmt.Errorf("the connection ended: %w", cause)) })
}
