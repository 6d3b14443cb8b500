package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

// A Caller is what generated clients call through: a [*Conn], a [*Client], or
// what [NewCaller] returns.
type Caller interface {
	Settings() Settings
	// configuration has the interceptors, inside which call and openStream run.
	configuration() *dialConfig
	call(ctx context.Context, m *Method, req any, options CallOption) (decoded, error)
	openStream(ctx context.Context, m *Method, options CallOption) (ClientStream, error)
}

// A Conn is a connection to one server. Any number of goroutines may make calls
// on it at once. It does not reconnect: once it has ended they fail with
// Unavailable, or with Canceled after Close. A [Client] does reconnect.
type Conn struct {
	core *core.Conn
	peer transports.Limits
	cfg  *dialConfig
	link *observe.Link
	// used tells a Client that the connection is worth a ping.
	used chan struct{}
}

// Dial connects to target: "host:port", or
//
//	[auto|shm|rc|ud|tcp]://host:port?device=NAME&cc=NAME&recovery=NAME
//
// with the further options cc.PARAMETER, port, gid, tclass, sl and also. An option in
// the target overrides the same one in opts. The second form is a URL, so values take
// percent escapes. An IPv6 zone is written [fe80::1%25eth0]:7000, or with a plain %.
//
// The default, auto, takes the first of these that proves to work: shared memory, rc on
// RDMA devices, TCP. An explicit choice never falls back. The context bounds the set-up,
// and not the connection's life.
//
// The error has the code InvalidArgument if the target or an option is wrong, that of
// the context if it ended, and otherwise Unavailable.
func Dial(ctx context.Context, target string, opts ...DialOption) (*Conn, error) {
	cfg := configureDial(target, opts)
	parsed, err := cfg.parse(target)
	if err != nil {
		return nil, err
	}
	conn, err := cfg.dial(ctx, parsed)
	if err != nil {
		code := codes.Unavailable
		if ctx.Err() != nil {
			code = status.FromContextError(ctx.Err()).Code()
		} else if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
			code = codes.DeadlineExceeded // a socket's timer may fire before the context's
		}
		return nil, errorf(code, "dial %s: %w", target, err)
	}
	return conn, nil
}

// dial returns once the server has started its end. One that shuts down drops the connections
// that it is still setting up, and nobody could say whether a call on those had run.
func (c *dialConfig) dial(ctx context.Context, target auto.Target) (*Conn, error) {
	link, info, err := auto.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	conn := &Conn{peer: info.PeerLimits, cfg: c}
	conn.core, err = core.New(link, core.Config{Info: info, Limits: c.limits, Account: c.account, Done: func() { conn.link.End() }})
	if err != nil {
		return nil, errors.Join(err, link.Close())
	}
	conn.link = observe.NewLink(conn.core)
	conn.core.Start()
	timeout := target.WithDefaults().HandshakeTimeout
	select {
	case <-conn.core.Greeted():
		return conn, nil
	case <-conn.core.Ended():
		err = conn.core.Cause()
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(timeout):
		err = fmt.Errorf("the server did not start its end in %v, which is rpc.HandshakeTimeout", timeout)
	}
	return nil, errors.Join(err, conn.Close())
}

// Info says which transport and device carry the connection, and why no better
// ones do. It prints as one line.
func (c *Conn) Info() transports.Info { return c.core.Info() }

// Stats describes the flow of requests to the server.
func (c *Conn) Stats() transports.Stats { return c.core.Stats() }

// Close ends the connection. Calls in progress fail with Canceled.
func (c *Conn) Close() error { return c.core.Close() }

func (c *Conn) configuration() *dialConfig { return c.cfg }
