package auto

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// magic starts each direction of the set-up connection.
	magic = "VERBATIM"
	// version is the newest wire protocol that this release speaks.
	version = 1
	// maxEnvelope bounds what an unknown peer can make us hold.
	maxEnvelope = 16 << 10
	// handshakeTimeout bounds one attempt, whatever the context allows.
	handshakeTimeout = 20 * time.Second
)

// After these, no other transport would fare better.
var (
	errNotVerbatim = errors.New("the peer does not speak Verbatim's protocol; check the address and port")
	errSlowSetup   = fmt.Errorf("the peer did not finish set-up in %v; check that it is a Verbatim server", handshakeTimeout)
)

// An envelope is one set-up message. Unknown fields are ignored, so that later
// releases can add some.
type envelope struct {
	// The first envelope in each direction has these. The dialling end names the
	// newest version that it speaks, and the accepting end the one to use.
	Version   int                `json:"version,omitempty"`
	Transport string             `json:"transport,omitempty"`
	Limits    *transports.Limits `json:"limits,omitempty"`
	// Group, from the dialling end, says that the connection carries group calls.
	Group bool `json:"group,omitempty"`

	// Error ends the set-up.
	Error string          `json:"error,omitempty"`
	Body  json.RawMessage `json:"body,omitempty"`
}

// A handshake implements transports.Exchange for one attempt.
type handshake struct {
	setup     transports.Setup
	transport string
	accepting bool
	group     bool
	// sent and received say whether the first envelope has gone each way.
	sent, received bool
	// pending was read to learn the transport, which has yet to receive it.
	pending *envelope
	// peerGaveUp says that there is nobody left to explain a failure to.
	peerGaveUp bool
}

func newHandshake(socket net.Conn, options transports.Options, accepting bool) *handshake {
	options.Limits.MaxMessage = cmp.Or(options.Limits.MaxMessage, transports.DefaultMaxMessage)
	h := &handshake{accepting: accepting}
	h.setup = transports.Setup{Options: options, Socket: socket, Exchange: h}
	return h
}

// run calls f, whose reads and writes end when ctx does. On a failure it tells
// the peer why, if the peer has been spoken to or has spoken.
func (h *handshake) run(ctx context.Context, f func(context.Context) (transports.Conn, error)) (transports.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errSlowSetup)
	defer cancel()
	socket := h.setup.Socket
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	conn, err := f(ctx)
	if !stop() {
		if err == nil {
			_ = conn.Close()
		}
		return nil, context.Cause(ctx)
	}
	if err != nil && (h.sent || h.received) && !h.peerGaveUp {
		_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
		_ = h.write(envelope{Error: err.Error()}) // a courtesy
	}
	return conn, err
}

func (h *handshake) Send(v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return h.write(envelope{Body: body})
}

func (h *handshake) write(e envelope) error {
	var out []byte
	if !h.sent {
		h.sent, out = true, []byte(magic)
		e.Version, e.Transport, e.Limits, e.Group = version, h.transport, &h.setup.Options.Limits, h.group
	}
	e.Error = e.Error[:min(len(e.Error), maxEnvelope/8)] // escaping can make it six times longer
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	out = binary.LittleEndian.AppendUint32(out, uint32(len(text)))
	_, err = h.setup.Socket.Write(append(out, text...))
	return err
}

func (h *handshake) Receive(v any) error {
	e := h.pending
	if h.pending = nil; e == nil {
		var err error
		if e, err = h.read(); err != nil {
			return err
		}
	}
	if err := json.Unmarshal(e.Body, v); err != nil {
		return fmt.Errorf("a set-up message is malformed: %w", err)
	}
	return nil
}

func (h *handshake) read() (*envelope, error) {
	first := !h.received
	if first {
		start, err := h.readBytes(len(magic))
		if h.peerGaveUp = err != nil || string(start) != magic; err != nil {
			return nil, fmt.Errorf("%w (%w)", errNotVerbatim, err)
		} else if h.peerGaveUp {
			return nil, errNotVerbatim
		}
		h.received = true
	}
	prefix, err := h.readBytes(4)
	if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(prefix)
	if size > maxEnvelope {
		return nil, fmt.Errorf("a set-up message of %d bytes exceeds the limit of %d", size, maxEnvelope)
	}
	text, err := h.readBytes(int(size))
	if err != nil {
		return nil, err
	}
	e := new(envelope)
	if err := json.Unmarshal(text, e); err != nil {
		return nil, fmt.Errorf("a set-up message is malformed: %w", err)
	}
	switch {
	case e.Error != "":
		h.peerGaveUp = true
		return nil, fmt.Errorf("the peer gave up: %s", e.Error)
	case !first:
	case e.Version < 1 || e.Version > version && !h.accepting:
		return nil, fmt.Errorf("the peer wants version %d of the protocol, and this end speaks %d", e.Version, version)
	case e.Limits == nil || e.Limits.MaxMessage < 1:
		return nil, errors.New("the peer's first message states no limits")
	default:
		h.setup.PeerLimits = *e.Limits
	}
	return e, nil
}

// readBytes reads no further than it must: the socket may go to a transport.
func (h *handshake) readBytes(n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(h.setup.Socket, b)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		h.peerGaveUp = true
		return nil, errors.New("the peer closed the connection during set-up")
	}
	return b, err
}
