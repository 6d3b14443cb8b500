package seal

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/transports"
)

const limit = 1 << 20

func newSession() *tls.ConnectionState {
	clientTLS, serverTLS := certs.New().Mutual()
	clientTLS.ServerName, serverTLS.SessionTicketsDisabled = "localhost", true
	near, far := net.Pipe()
	defer near.Close()
	go func() { _ = tls.Server(far, serverTLS).Handshake() }() // the client sees a failure
	client := tls.Client(near, clientTLS)
	if err := client.Handshake(); err != nil {
		panic(err)
	}
	session := client.ConnectionState()
	return &session
}

var session = sync.OnceValue(newSession)

// A path is the connection below an end. It keeps what is sent, for a test to
// deliver as it likes.
type path struct {
	transports.Conn // nil
	handler         transports.Handler
	closing         sync.Once
	// before, if set, is called at the start of each Send.
	before func(*transports.Outgoing)

	mu     sync.Mutex
	sent   []transports.Message
	resets int
	held   int // counts receipts
}

func (p *path) Start(h transports.Handler) { p.handler = h }

func (p *path) Send(m *transports.Outgoing) {
	if p.before != nil {
		p.before(m)
	}
	p.mu.Lock()
	p.sent = append(p.sent, transports.Message{Stream: m.Stream, Flags: m.Flags, Header: bytes.Clone(m.Header), Body: slices.Concat(m.Body...)})
	p.mu.Unlock()
	m.Notify.Sent(nil)
}

func (p *path) Reset(transports.StreamID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resets++
}

func (p *path) Release(transports.Receipt) { p.held-- }

func (p *path) Close() error {
	p.closing.Do(func() { p.handler.OnClose(transports.ErrClosed) })
	return nil
}

// An end is a sealed connection, and its handler.
type end struct {
	*conn
	path  *path
	heard []transports.Message
	// log has a letter for each call of the handler.
	log   string
	cause error
}

func newEnd(t testing.TB, session *tls.ConnectionState, accepting bool) *end {
	e := &end{path: new(path)}
	limits := transports.Limits{MaxMessage: limit}
	c, err := Wrap(e.path, Config{Session: session, Accepting: accepting, Limits: limits, PeerLimits: limits})
	if err != nil {
		t.Fatal(err)
	}
	e.conn = c.(*conn)
	e.Start(e)
	return e
}

func newEnds(t testing.TB) (client, server *end) {
	return newEnd(t, session(), false), newEnd(t, session(), true)
}

func (e *end) OnMessage(m *transports.Message) transports.Job {
	e.heard, e.log = append(e.heard, *m), e.log+"m"
	e.Release(m.Receipt)
	return nil
}

func (e *end) OnReset(transports.StreamID) { e.log += "r" }
func (e *end) OnDrain()                    { e.log += "d" }
func (e *end) OnClose(cause error)         { e.cause, e.log = cause, e.log+"c" }

type ignored struct{}

func (ignored) Sent(error) {}

func (e *end) post(stream transports.StreamID, flags transports.Flags, body []byte) {
	e.Send(&transports.Outgoing{Stream: stream, Flags: flags, Header: []byte("a header"), Body: [][]byte{body}, Notify: ignored{}})
}

// seal sends a message, and returns it as it is on the path.
func (e *end) seal(stream transports.StreamID, flags transports.Flags, body []byte) transports.Message {
	e.post(stream, flags, body)
	return e.path.sent[len(e.path.sent)-1]
}

// offer delivers a copy of m, and returns the job for it.
func (e *end) offer(m transports.Message) transports.Job {
	m.Header, m.Body = bytes.Clone(m.Header), bytes.Clone(m.Body)
	e.path.held++
	return e.path.handler.OnMessage(&m)
}

func (e *end) take(messages ...transports.Message) {
	for _, m := range messages {
		if job := e.offer(m); job != nil {
			job.Run()
		}
	}
}

func text(n int) []byte { return bytes.Repeat([]byte("in the clear. "), n/14+1)[:n] }
