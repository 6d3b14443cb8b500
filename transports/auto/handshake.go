package auto

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// magic starts each direction of the set-up connection.
	magic = "VERBATIM"
	// relayMark follows it on a connection of a group's chain.
	relayMark = "RLAY"
	// version is that of the wire protocol. Both ends must have the same.
	version = 2
	// maxEnvelope bounds what an unknown peer can make us hold.
	maxEnvelope = 16 << 10
)

// ErrRelayed says that [Config.Relay] has taken a socket.
var ErrRelayed = errors.New("the connection is a chain's")

// After these, no other transport would fare better.
var (
	errNotVerbatim = errors.New("the peer does not speak Verbatim's protocol; check the address and port, and that it is not a plain gRPC server")
	errVersion     = errors.New("upgrade the end that has the older one")
	errSlowSetup   = errors.New("the peer did not finish set-up")
)

// An envelope is one set-up message. Unknown fields are ignored, so that later
// releases can add some.
type envelope struct {
	// The first envelope in each direction has these.
	Version   int                `json:"version,omitempty"`
	Transport string             `json:"transport,omitempty"`
	Limits    *transports.Limits `json:"limits,omitempty"`

	// Error ends the set-up. TLS says that the accepting end requires TLS.
	Error string          `json:"error,omitempty"`
	TLS   bool            `json:"tls,omitempty"`
	Body  json.RawMessage `json:"body,omitempty"`
}

// A handshake implements transports.Exchange for one attempt.
type handshake struct {
	setup              transports.Setup
	setupConn          *setupConn
	timeout            time.Duration
	limits, peerLimits transports.Limits
	transport          string
	accepting          bool
	// sent and received say whether the first envelope has gone each way.
	sent, received bool
	// pending was read to learn the transport, which has yet to receive it.
	pending *envelope
	// peerGaveUp says that there is nobody left to explain a failure to.
	peerGaveUp bool
}

func newHandshake(l *setupConn, cfg Config, accepting bool) *handshake {
	h := &handshake{setupConn: l, timeout: cfg.HandshakeTimeout, limits: cfg.Limits, accepting: accepting}
	h.setup = transports.Setup{Options: cfg.Options, Socket: l.socket, Exchange: h}
	return h
}

// describe adds what set-up has learnt to what a link says of itself.
func (h *handshake) describe(link transports.Link) transports.Info {
	info, socket := link.Info(), h.setup.Socket
	info.Transport, info.Local, info.Peer = h.transport, socket.LocalAddr(), socket.RemoteAddr()
	info.PeerLimits, info.TLS, info.Sealed = h.peerLimits, h.setupConn.session, h.setupConn.sealed()
	return info
}

// run calls f, whose reads and writes end when ctx does. On a failure it tells
// the peer why, if the peer has been spoken to or has spoken.
func (h *handshake) run(ctx context.Context, f func(context.Context) (transports.Link, error)) (transports.Link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, h.timeout,
		fmt.Errorf("%w in %v; check that it speaks Verbatim, or raise rpc.HandshakeTimeout", errSlowSetup, h.timeout))
	defer cancel()
	socket := h.setup.Socket
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	link, err := f(ctx)
	if !stop() || ctx.Err() != nil { // f may hear of the end before AfterFunc does
		if err == nil {
			_ = link.Close()
		}
		return nil, context.Cause(ctx)
	}
	if err == nil || errors.Is(err, ErrRelayed) {
		return link, err
	}
	if (h.sent || h.accepting && h.setupConn.heard) && !h.peerGaveUp {
		_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
		_ = h.write(envelope{Error: err.Error(), TLS: errors.Is(err, errClientHasNoTLS)}) // a courtesy
	}
	return nil, err
}

func (h *handshake) Send(v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return h.write(envelope{Body: body})
}

func (h *handshake) write(e envelope) error {
	if !h.sent {
		h.sent = true
		e.Version, e.Transport, e.Limits = version, h.transport, &h.limits
	}
	e.Error = e.Error[:min(len(e.Error), maxEnvelope/8)] // escaping can make it six times longer
	text, err := json.Marshal(e)
	if err != nil {
		return err
	}
	// A server of HTTP, or of another protocol of lines, would keep silent until it had a whole line.
	text = append(text, '\n')
	return h.setupConn.write(h.setupConn.to, append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
}

func (h *handshake) Receive(v any) error {
	e := h.pending
	h.pending = nil
	if e == nil {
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
	h.received = true
	text, err := h.setupConn.readEnvelope()
	if err != nil {
		h.peerGaveUp = errors.Is(err, errNotVerbatim) || errors.Is(err, errHungUp) || isAlert(err)
		return nil, err
	}
	e := new(envelope)
	if err := json.Unmarshal(text, e); err != nil {
		return nil, fmt.Errorf("a set-up message is malformed: %w", err)
	}
	switch {
	case first && e.Version != version:
		client, server := version, e.Version
		if h.accepting {
			client, server = server, client
		}
		return nil, fmt.Errorf("the client speaks version %d of Verbatim's protocol, and the server version %d; %w", client, server, errVersion)
	case e.TLS && !h.accepting && h.setupConn.session == nil:
		h.peerGaveUp = true
		return nil, errClientHasNoTLS
	case e.Error != "":
		h.peerGaveUp = true
		return nil, fmt.Errorf("the peer gave up: %s", e.Error)
	case !first:
	case e.Limits == nil || min(e.Limits.MaxMessage, e.Limits.MaxMetadata) < 1:
		return nil, errors.New("the peer's first message states no limits")
	default:
		h.peerLimits = transports.Limits{MaxMessage: min(e.Limits.MaxMessage, mostMessage), MaxMetadata: min(e.Limits.MaxMetadata, mostMetadata)}
	}
	return e, nil
}
