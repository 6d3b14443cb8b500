package core

import (
	"bytes"
	"crypto/tls"
	"net"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/transports"
)

const kib, mib = 1 << 10, 1 << 20

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A handLink moves nothing by itself. Its test takes the link's part.
type handLink struct {
	transports.Link // nil
	conn            *Conn
	closing         sync.Once
}

func (*handLink) Start(transports.Endpoint) {}
func (*handLink) Wake()                     {}
func (*handLink) Sizes() (int, int)         { return 4 * kib, 32 * kib }
func (*handLink) Stats() transports.Stats   { return transports.Stats{} }

func (l *handLink) Close() error {
	l.closing.Do(func() { l.conn.Closed(transports.ErrClosed) })
	return nil
}

var testLimits = transports.Limits{MaxMessage: mib, MaxMetadata: kib}

func startConn(cfg Config) *Conn {
	link := new(handLink)
	cfg.Limits = testLimits
	link.conn = must(New(link, cfg))
	link.conn.Start()
	return link.conn
}

// take returns copies of what c has to send.
func take(c *Conn) (records, chunks [][]byte) {
	for c.Pending()&(transports.Records|transports.Chunks) != 0 {
		if record := c.NextRecord(); record != nil {
			records = append(records, bytes.Clone(record.Bytes()))
			record.Release()
		}
		if pieces, ok := c.NextChunk(nil); ok {
			chunks = append(chunks, bytes.Join(pieces, nil))
			c.ChunkSent()
		}
	}
	return records, chunks
}

// land delivers as much of a chunk as fits, if c has a place for it.
func land(c *Conn, chunk []byte) error {
	if into, _ := c.NextLanding(); into != nil {
		return c.Landed(copy(into, chunk))
	}
	return nil
}

func give(c *Conn, records, chunks [][]byte) error {
	for _, record := range records {
		if err := c.Receive(bytes.Clone(record)); err != nil {
			return err
		}
	}
	for _, chunk := range chunks {
		if err := land(c, chunk); err != nil {
			return err
		}
	}
	return nil
}

func message(body []byte) *Message {
	m := NewMessage()
	if len(body) > 0 {
		m.Body, m.Size = append(m.Pieces[:0], body), len(body)
	}
	return m
}

// An echo answers each message with its body. With the header "u" it is unary, with "h" it never
// reads, and with "r" it is refused.
type echo struct {
	Stream
	holds     bool
	cancelled chan struct{}
	once      sync.Once
}

func acceptEcho(header []byte, end bool, _ int) (*Stream, *Message) {
	if string(header) == "r" {
		return nil, message(nil)
	}
	e := &echo{holds: string(header) == "h", cancelled: make(chan struct{})}
	e.Handler, e.Unary, e.KeepsRequest, e.Extra = e, end && string(header) == "u", string(header) == "k", len(header)
	return &e.Stream, nil
}

func (*echo) Habit() *transports.Habit { return nil }
func (*echo) Free()                    {}
func (e *echo) Cancel(bool)            { e.once.Do(func() { close(e.cancelled) }) }

func (e *echo) Run() {
	if !e.Admit(1) {
		return
	}
	last := message(bytes.Clone(e.Request.Body))
	e.Request.Buffer.Release()
	if e.holds {
		<-e.cancelled
	}
	for r := new(Received); !e.Unary && e.Recv(r, e.cancelled) == nil; r.Buffer.Release() {
		if r.End {
			e.SendHeader(message(nil))
		}
		m := message(r.Body)
		m.Refers = true
		_ = e.Send(m, false, e.cancelled) // Recv then fails too
	}
	if last.large() {
		must(0, e.conn.Hold(last, nil, nil))
	}
	e.Finish(last)
}

// sessions are the two views of one TLS session.
var sessions = sync.OnceValues(func() (client, server *tls.ConnectionState) {
	clientTLS, serverTLS := certs.New().Mutual()
	clientTLS.ServerName, serverTLS.SessionTicketsDisabled = "127.0.0.1", true
	near, far := net.Pipe()
	a, b := tls.Client(near, clientTLS), tls.Server(far, serverTLS)
	accepted := make(chan error)
	go func() { accepted <- b.Handshake() }()
	must(0, a.Handshake())
	must(0, <-accepted)
	return new(a.ConnectionState()), new(b.ConnectionState())
})
