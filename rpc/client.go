package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports"
)

var errClientClosed = &unexecuted{error: errorf(codes.Canceled, "the client has been closed: %w", transports.ErrClosed)}

// A Client calls the servers at one or more addresses, and stays connected to
// them. Any number of goroutines may make calls on it at once.
type Client struct {
	cfg *dialConfig
	// life ends with Close, which then waits for work.
	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup

	// ready holds those of conns that answer, or all if none does. It is replaced whole, under mu.
	ready atomic.Pointer[[]*Conn]
	turn  atomic.Uint32

	mu    sync.Mutex
	hosts []*host
	// conns says of each connection that takes calls whether its server answers pings.
	conns   map[*Conn]bool
	started bool
	// Failures of attempts that began before graceEnd do not fail calls.
	graceEnd time.Time
	// changed is closed and replaced when waiting calls should look again.
	changed chan struct{}
}

// NewClient returns a client of target, which is as for [Dial] but may list several
// addresses: "rc://a:7000,b:7000?cc=timely". It fails only if the target or an
// option is wrong, since it connects at the first call.
//
// The client keeps a connection to every address of every host, and gives them calls
// in turn. It pings those in use each second. One that has not answered for 2 s gets
// no calls until it does, unless no other answers either.
//
// After a failure it waits from 50 ms to 5 s, with jitter, before it connects again.
// When its last connection is lost, it tries every address at once. It looks names up
// every 30 s and whenever an address fails, and keeps the last addresses if that fails.
// Calls that are running on an address which has gone are allowed to finish.
//
// A call waits while the client connects. Unless it has [WaitForReady], it fails with
// Unavailable once every address has been tried in vain, but no sooner than 1 s after
// the last connection was lost. A call moves to another server only if it surely did
// not run: its connection had stopped taking calls, or it is unary and the server
// refused it for a limit.
func NewClient(target string, opts ...DialOption) (*Client, error) {
	c := &Client{cfg: configureDial(target, opts), changed: make(chan struct{}), conns: make(map[*Conn]bool)}
	c.life, c.end = context.WithCancel(context.Background())
	for _, single := range splitTarget(target) {
		parsed, err := c.cfg.parse(single)
		if err != nil {
			return nil, err
		}
		c.hosts = append(c.hosts, &host{c, parsed, newRetrier(c.life), make(map[string]*retrier)})
	}
	c.ready.Store(new([]*Conn))
	return c, nil
}

// Close ends the connections. Calls in progress and later ones fail with Canceled.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	clear(c.conns)
	c.publish()
	c.mu.Unlock()
	c.work.Wait()
	return nil
}

// Info is [Conn.Info] for each connection that takes calls, by the server's IP address and port.
// There are none before the first call.
func (c *Client) Info() map[string]transports.Info { return byServer(c, (*Conn).Info) }

// Stats is [Conn.Stats] for the same connections. A server's counts start again when it is reconnected.
func (c *Client) Stats() map[string]transports.Stats { return byServer(c, (*Conn).Stats) }

func byServer[T any](c *Client, of func(*Conn) T) map[string]T {
	c.mu.Lock()
	conns := slices.Collect(maps.Keys(c.conns))
	c.mu.Unlock()
	all := make(map[string]T, len(conns))
	for _, conn := range conns {
		all[fmt.Sprint(conn.Info().Peer)] = of(conn)
	}
	return all
}

func (c *Client) configuration() *dialConfig { return c.cfg }

func (c *Client) call(ctx context.Context, m *Method, req any, options CallOption) (decoded, error) {
	return attempt(ctx, c, m, options, func(conn *Conn) (decoded, error) { return conn.call(ctx, m, req, options) })
}

func (c *Client) openStream(ctx context.Context, m *Method, options CallOption) (ClientStream, error) {
	return attempt(ctx, c, m, options, func(conn *Conn) (ClientStream, error) { return conn.openStream(ctx, m, options) })
}

// attempt gives try one connection after another, until the call may have run or
// no other server would take it either.
func attempt[T any](ctx context.Context, c *Client, m *Method, options CallOption, try func(*Conn) (T, error)) (result T, err error) {
	for turn, busy := c.turn.Add(1), 0; ; turn++ {
		ready := *c.ready.Load()
		if len(ready) == 0 {
			if ready, err = c.awaitConns(ctx, m, options.waitForReady); err != nil {
				return result, err
			}
		}
		conn := pick(ready, turn)
		result, err = try(conn)
		if err == nil {
			return result, nil
		}
		switch refusal, ok := errors.AsType[*unexecuted](err); {
		case ok && refusal.closed:
			c.withdraw(conn)
		case ok && refusal.busy && busy+1 < len(ready):
			busy++
		default:
			return result, err
		}
	}
}

// pick returns the connection whose turn it is, or nil if there is none.
func pick(ready []*Conn, turn uint32) *Conn {
	if len(ready) == 0 {
		return nil
	}
	conn := ready[turn%uint32(len(ready))]
	if len(ready) > 1 {
		channel.Signal(conn.used)
	}
	return conn
}
