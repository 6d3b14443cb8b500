package rpc

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// A Caller is what generated clients call through. [*Conn] is one.
type Caller interface {
	// pick returns the connection for one call.
	pick(ctx context.Context) (*Conn, error)
}

// A Conn is a connection to one server. Any number of goroutines may make calls
// on it at once. It does not reconnect: once it has ended they fail with
// Unavailable, or with Canceled after Close.
type Conn struct {
	transport transports.Conn
	peerLimit int
	ownLimit  int
	unary     []UnaryInterceptor
	streams   []StreamClientInterceptor

	// mu is taken before any call's inbox.mu.
	mu     sync.Mutex
	calls  idmap.Map[transports.StreamID, clientCall]
	lastID transports.StreamID
	// refusal is the error of new calls, once the connection drains or has ended.
	refusal  error
	draining bool
}

// Dial connects to target: "host:port", or
//
//	[auto|rc|ud|tcp]://host:port?device=NAME&cc=NAME&recovery=NAME
//
// with the further options cc.PARAMETER, port, gid, tclass and sl. The default,
// auto, takes the first of these that proves to work: rc on RDMA devices, rc on
// the soft device, TCP. An explicit choice never falls back. The context bounds
// the set-up, and not the connection's life.
func Dial(ctx context.Context, target string, opts ...DialOption) (*Conn, error) {
	var cfg dialConfig
	for _, opt := range opts {
		opt.applyDial(&cfg)
	}
	parsed, err := auto.ParseTarget(target, cfg.Config)
	if err != nil {
		return nil, &localError{codes.InvalidArgument, err}
	}
	transport, err := auto.Dial(ctx, parsed)
	if err != nil {
		code := codes.Unavailable
		if ctx.Err() != nil {
			code = status.FromContextError(ctx.Err()).Code()
		}
		return nil, errorf(code, "dial %s: %w", target, err)
	}
	c := &Conn{
		transport: transport, peerLimit: transport.Info().PeerLimits.MaxMessage, ownLimit: cfg.maxMessage(),
		unary: cfg.unary, streams: cfg.streams,
	}
	transport.Start((*clientEvents)(c))
	return c, nil
}

// Info says which transport and device carry the connection, and why no better
// ones do. It prints as one line.
func (c *Conn) Info() transports.Info { return c.transport.Info() }

// Stats describes the flow of requests to the server.
func (c *Conn) Stats() transports.Stats { return c.transport.Stats() }

// Close ends the connection. Calls in progress fail with Canceled.
func (c *Conn) Close() error { return c.transport.Close() }

func (c *Conn) pick(context.Context) (*Conn, error) { return c, nil }

// add gives call its stream.
func (c *Conn) add(call *clientCall) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refusal != nil {
		return c.refusal
	}
	c.lastID++
	call.conn, call.in.conn, call.in.id = c, c.transport, c.lastID
	c.calls.Put(c.lastID, call)
	return nil
}

// remove takes a call out, under mu, and reports whether it was still in.
func (c *Conn) remove(id transports.StreamID) bool {
	call := c.calls.Take(id)
	if call != nil {
		call.ending()
		c.closeIfDrained()
	}
	return call != nil
}

// closeIfDrained lets a server that is shutting down know that all its replies
// have arrived.
func (c *Conn) closeIfDrained() {
	if c.draining && c.calls.Len() == 0 {
		c.draining = false
		go c.Close()
	}
}

// clientEvents is a Conn as its transport sees it.
type clientEvents Conn

func (e *clientEvents) OnMessage(m *transports.Message) transports.Job {
	c := (*Conn)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	if call := c.calls.Get(m.Stream); call != nil {
		call.receive(m)
	} else {
		d := deliveryOf(m)
		d.release(c.transport)
	}
	return nil
}

func (e *clientEvents) OnReset(id transports.StreamID) {
	c := (*Conn)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(id, errorf(codes.Internal, "the server abandoned the call"))
}

func (e *clientEvents) OnDrain() {
	c := (*Conn)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusal, c.draining = errShuttingDown, true
	c.closeIfDrained()
}

func (e *clientEvents) OnClose(cause error) {
	c := (*Conn)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	err := connectionError(cause)
	if c.draining = false; c.refusal == nil {
		c.refusal = err
	}
	for _, id := range c.calls.Keys() {
		c.fail(id, err)
	}
}

// fail ends a call, under mu. What has arrived for it can still be read.
func (c *Conn) fail(id transports.StreamID, err error) {
	if call := c.calls.Get(id); c.remove(id) {
		call.in.settle()
		call.in.put(delivery{}, false, err)
	}
}
