package rpc

import (
	"cmp"
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/observe"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// A Caller is what generated clients call through: a [*Conn], a [*Client], or
// what package interop makes of a gRPC connection.
type Caller interface {
	// configuration has the interceptors, inside which call and openStream run.
	configuration() *dialConfig
	call(ctx context.Context, m *Method, req serde.Message, options CallOption) (serde.Table, error)
	openStream(ctx context.Context, m *Method, view func(serde.Table) any, options CallOption) (ClientStream, error)
}

// A Conn is a connection to one server. Any number of goroutines may make calls
// on it at once. It does not reconnect: once it has ended they fail with
// Unavailable, or with Canceled after Close. A [Client] does reconnect.
type Conn struct {
	transport transports.Conn
	peerLimit int
	cfg       *dialConfig
	link      *observe.Link
	// refusing is closed when refusal is set, and ended when the connection has.
	refusing, ended chan struct{}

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
	cfg := configureDial(target, opts)
	parsed, err := cfg.parse(target)
	if err != nil {
		return nil, err
	}
	transport, err := auto.Dial(ctx, parsed)
	if err != nil {
		code := codes.Unavailable
		if ctx.Err() != nil {
			code = status.FromContextError(ctx.Err()).Code()
		}
		return nil, errorf(code, "dial %s: %w", target, err)
	}
	return startConn(transport, cfg), nil
}

// parse finds the mistakes in a target and in the options.
func (c *dialConfig) parse(target string) (auto.Target, error) {
	parsed, err := auto.ParseTarget(target, c.Config)
	if err = cmp.Or(err, c.checkLimits()); err != nil {
		return auto.Target{}, &localError{codes.InvalidArgument, err}
	}
	return parsed, nil
}

func startConn(transport transports.Conn, cfg *dialConfig) *Conn {
	c := &Conn{
		transport: transport, peerLimit: transport.Info().PeerLimits.MaxMessage, cfg: cfg, link: observe.NewLink(transport),
		refusing: make(chan struct{}), ended: make(chan struct{}),
	}
	transport.Start((*clientEvents)(c))
	return c
}

// Info says which transport and device carry the connection, and why no better
// ones do. It prints as one line.
func (c *Conn) Info() transports.Info { return c.transport.Info() }

// Stats describes the flow of requests to the server.
func (c *Conn) Stats() transports.Stats { return c.transport.Stats() }

// Close ends the connection. Calls in progress fail with Canceled.
func (c *Conn) Close() error { return c.transport.Close() }

func (c *Conn) configuration() *dialConfig { return c.cfg }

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

// refuse makes err the error of new calls, under mu, and reports whether they
// were taken until now.
func (c *Conn) refuse(err error) bool {
	if c.refusal != nil {
		return false
	}
	c.refusal = &unexecuted{error: err, closed: true}
	close(c.refusing)
	return true
}

// drain takes no more calls, and closes the connection after the last.
func (c *Conn) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refuse(errShuttingDown) {
		c.draining = true
		c.closeIfDrained()
	}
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
		d := deliveryOf(m, nil)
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

func (e *clientEvents) OnDrain() { (*Conn)(e).drain() }

func (e *clientEvents) OnClose(cause error) {
	c := (*Conn)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	err := connectionError(cause)
	c.draining = false
	c.refuse(err)
	for _, id := range c.calls.Keys() {
		c.fail(id, err)
	}
	close(c.ended)
	c.link.End()
}

// fail ends a call, under mu. What has arrived for it can still be read.
func (c *Conn) fail(id transports.StreamID, err error) {
	if call := c.calls.Get(id); c.remove(id) {
		call.in.settle()
		call.put(delivery{}, false, err)
	}
}
