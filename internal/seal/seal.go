// Package seal encrypts and authenticates the messages of any transports.Conn,
// with AES-GCM under keys exported from a TLS session.
//
// It trusts the connection below with nothing. A handler gets each stream at most
// once, and of each a prefix of what the peer sent, with the peer's own flags. The
// first message that breaks this ends the connection. Resets, drains and the end
// of the connection pass unauthenticated: they can stop calls, as dropping packets
// can, and cannot make one succeed.
package seal

import (
	"crypto/tls"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/transports"
)

// Config describes one end.
type Config struct {
	Session   *tls.ConnectionState
	Accepting bool
	// Limits and PeerLimits are the users'. The connection below needs their Carried forms.
	Limits, PeerLimits transports.Limits
}

// Carried returns the limits that let through whatever is within l, once sealed.
func Carried(l transports.Limits) transports.Limits {
	const most = transports.MaxHeader + tagSize
	l.MaxMessage = min(l.MaxMessage, transports.LargestMaxMessage-most) + most
	return l
}

// A conn is a sealed connection. The methods that it does not define need no change.
type conn struct {
	transports.Conn
	cfg              Config
	sending, hearing keyring
	start            sync.Once
	// unfinished counts the backlogs, and the messages that wait for another's
	// Send. OnClose waits for them, and then closes done.
	unfinished sync.WaitGroup
	done       chan struct{}
	// broken is set by the first message that the peer cannot have sent.
	broken atomic.Pointer[error]

	// mu is not held while calling the handler, a notifier or the connection below.
	mu      sync.Mutex
	streams idmap.Map[transports.StreamID, stream]
	// serial and opened are the next message's serial number, and the next stream's position.
	serial, opened uint64
	seen           ledger
	ended          error

	receiver
}

// A stream is in conn.streams from its Open until a Close or a reset.
type stream struct {
	// sent and received are the positions of the next messages.
	sent, received uint64
	// last is the newest parcel, until the connection below has been given it.
	last *parcel
	// deaf is set after an oversized message.
	deaf bool
}

var spareStreams = sync.Pool{New: func() any { return new(stream) }}

// Wrap returns a connection that owns inner, unless there is an error. Neither end
// of inner may have been used.
func Wrap(inner transports.Conn, cfg Config) (transports.Conn, error) {
	c := &conn{Conn: inner, cfg: cfg, done: make(chan struct{})}
	forward, back := &c.sending, &c.hearing
	if cfg.Accepting {
		forward, back = back, forward
	}
	if err := exportKeys(cfg.Session, forward, back); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *conn) Start(h transports.Handler) {
	c.start.Do(func() {
		c.handler = h
		c.Conn.Start((*events)(c))
	})
}

func (c *conn) Info() transports.Info {
	info := c.Conn.Info()
	info.PeerLimits, info.Sealed = c.cfg.PeerLimits, true
	return info
}

// Detach has nothing to do: Send has finished with the caller's memory.
func (c *conn) Detach(*transports.Outgoing) {}

func (c *conn) Reset(id transports.StreamID) {
	c.mu.Lock()
	if s := c.streams.Get(id); s != nil && s.last != nil {
		s.last.reset = true
	}
	c.forget(id)
	c.mu.Unlock()
	c.Conn.Reset(id)
}

func (c *conn) Close() error {
	c.start.Do(func() { close(c.done) }) // there is no handler to tell
	err := c.Conn.Close()
	<-c.done
	return err
}

// open and forget are called under mu.
func (c *conn) open(id transports.StreamID) *stream {
	s := spareStreams.Get().(*stream)
	c.streams.Put(id, s)
	return s
}

func (c *conn) forget(id transports.StreamID) {
	if s := c.streams.Take(id); s != nil {
		*s = stream{}
		spareStreams.Put(s)
	}
}
