package rpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// drainLinger is how long a draining server waits, after its last reply, for the
// client to close the connection and so confirm that the replies arrived.
const drainLinger = 5 * time.Second

// A serverConn is a server's end of a connection, and its transport's handler.
type serverConn struct {
	server    *Server
	transport transports.Conn
	peerLimit int
	link      *observe.Link
	replies   replyRoom
	// values is what the contexts of calls derive from. It is never cancelled.
	values context.Context
	// contexts is used by OnMessage alone.
	contexts contextSlab

	// mu must not be held while sending: that may end a call.
	mu sync.Mutex
	// A call is in calls until its handler has returned and its last message has
	// left, so that neither resets nor a refusal to read get around the limit.
	calls            idmap.Map[transports.StreamID, serverCall]
	draining, closed bool
	// linger is the latest of lingers timers.
	linger  *time.Timer
	lingers int
}

func newServerConn(s *Server, transport transports.Conn) *serverConn {
	info := transport.Info()
	link := observe.NewLink(transport)
	// A gRPC call always has metadata, and many interceptors take its lack for an error.
	values := metadata.NewIncomingContext(context.Background(), nil)
	c := &serverConn{
		server: s, transport: transport, peerLimit: info.PeerLimits.MaxMessage, link: link,
		values: peer.NewContext(observe.WithIncoming(values, link), bridge.PeerOf(info)),
	}
	c.replies.init(s, info.Sealed)
	return c
}

func (c *serverConn) OnMessage(m *transports.Message) transports.Job {
	var h header
	var err error
	if m.Oversize > 0 {
		err = tooLarge(m.Oversize, c.server.cfg.maxMessage())
	} else if err = h.parse(m.Header); err != nil {
		err = &localError{codes.InvalidArgument, err}
	} else {
		err = c.server.cfg.checkMetadata(&h)
	}
	if m.Flags&transports.Close != 0 { // only a server may close a stream
		defer c.OnReset(m.Stream)
	}
	if m.Flags&transports.Open == 0 {
		c.continueCall(m, &h, err)
		return nil
	}
	call := serverCalls.Get().(*serverCall)
	call.conn, call.id, call.request = c, m.Stream, deliveryOf(m, h.head)
	if err == nil {
		err = c.admit(call, &h)
	}
	if err != nil {
		call.finish(nil, err)
		return nil
	}
	return call
}

// admit finds a new call's handler, and adds the call if there is room.
func (c *serverConn) admit(call *serverCall, h *header) error {
	r := (*c.server.routes.Load())[string(h.method)]
	if r == nil {
		return errorf(codes.Unimplemented, "the server has no method %.200q; register its service there", h.method)
	}
	// A proxy that knows no schema opens a stream for a unary method too.
	streams := r.method.streams() || !h.hasBody || !h.last
	c.mu.Lock()
	defer c.mu.Unlock()
	switch limit := c.server.cfg.maxCalls; {
	case c.calls.Len() >= limit:
		return errorf(codes.ResourceExhausted, "the connection has %d calls in progress, which is the server's rpc.MaxConcurrentCalls", limit)
	case c.calls.Get(call.id) != nil:
		return errorf(codes.InvalidArgument, "stream %d was opened twice", call.id)
	}
	if err := c.server.charge(call, streams, h); err != nil {
		return err
	}
	call.route, call.ctx = r, c.contexts.next(c, r.method, h)
	if streams {
		call.stream = newServerStream(call)
		call.stream.in.put(call.request, h.hasBody, endOfRequests(h))
		call.request = delivery{}
	}
	c.calls.Put(call.id, call)
	// A call that comes during a drain began before its client heard of that.
	c.stopLingering()
	return nil
}

func (c *serverConn) continueCall(m *transports.Message, h *header, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := deliveryOf(m, h.head)
	switch call := c.calls.Get(m.Stream); {
	case call == nil || call.stream == nil:
		d.release(c.transport)
	case err != nil:
		call.stream.in.put(d, false, err)
	default:
		call.stream.in.put(d, h.hasBody, endOfRequests(h))
	}
}

func endOfRequests(h *header) error {
	if h.last {
		return io.EOF
	}
	return nil
}

func (c *serverConn) OnReset(id transports.StreamID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if call := c.calls.Get(id); call != nil {
		call.abandon()
	}
}

func (c *serverConn) OnDrain() {}

func (c *serverConn) OnClose(cause error) {
	if !errors.Is(cause, transports.ErrClosed) && !errors.Is(cause, transports.ErrPeerClosed) {
		go c.server.logger().Debug("rpc: a connection failed", "peer", c.transport.Info().Peer, "error", cause)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.replies.close()
	c.link.End()
	for _, id := range c.calls.Keys() {
		c.calls.Get(id).ctx.cancel()
	}
	c.checkIdle()
}

func (c *serverConn) remove(id transports.StreamID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls.Take(id)
	c.checkIdle()
}

func (c *serverConn) drain() {
	c.transport.Drain()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.draining && !c.closed {
		c.draining = true
		c.checkIdle()
	}
}

// checkIdle acts, under mu, if the last call of an ending connection is over.
func (c *serverConn) checkIdle() {
	switch {
	case c.calls.Len() > 0:
	case c.closed:
		c.stopLingering()
		go c.server.forget(c)
	case c.draining:
		c.startLingering()
	}
}

func (c *serverConn) startLingering() {
	c.lingers++
	turn := c.lingers
	c.linger = time.AfterFunc(c.server.linger, func() {
		if c.lingeredOut(turn) {
			_ = c.transport.Close() // nothing is in progress on it
		}
	})
}

// lingeredOut reports whether the connection may be closed. A large request is no
// call until it has arrived, and may take longer than the linger.
func (c *serverConn) lingeredOut(turn int) bool {
	h := c.transport.Stats().Holdings // not under mu, which OnMessage takes under the transport's lock
	c.mu.Lock()
	defer c.mu.Unlock()
	if turn != c.lingers || c.closed || c.calls.Len() > 0 {
		return false
	}
	arriving := h.Held > 0 || h.Wanting
	if arriving {
		c.startLingering()
	}
	return !arriving
}

func (c *serverConn) stopLingering() {
	if c.linger != nil {
		c.linger.Stop()
	}
}
