package rpc

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/transports"
)

// restartGrace is how long calls wait after the last connection is lost, so that
// a quick restart fails none.
const restartGrace = time.Second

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
// It keeps a connection to every address of every host, and gives them calls in
// turn. It reconnects with backoff, looks names up again, and moves away from a
// server that shuts down. It repeats a call only if that surely did not run.
//
// A call waits while the client connects. It fails with Unavailable once every
// address has been tried in vain, unless it has [WaitForReady].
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

// splitTarget gives each address of target the scheme and the options.
func splitTarget(target string) (targets []string) {
	addresses, query, _ := strings.Cut(target, "?")
	if query != "" {
		query = "?" + query
	}
	scheme := ""
	if name, rest, ok := strings.Cut(addresses, "://"); ok {
		scheme, addresses = name+"://", rest
	}
	for address := range strings.SplitSeq(addresses, ",") {
		targets = append(targets, scheme+strings.TrimSpace(address)+query)
	}
	return targets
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
		signal(conn.used)
	}
	return conn
}

// awaitConns returns at least one connection.
func (c *Client) awaitConns(ctx context.Context, m *Method, waitForReady bool) ([]*Conn, error) {
	defer c.timeWait(ctx, m)()
	for {
		ready, changed, hopeless, failure := c.survey()
		switch {
		case c.life.Err() != nil:
			return nil, errClientClosed
		case len(ready) > 0:
			return ready, nil
		case hopeless && !waitForReady:
			return nil, &unexecuted{error: errorf(codes.Unavailable, "no server can be reached: %w", failure)}
		case ctx.Err() != nil && failure != nil:
			return nil, &unexecuted{error: errorf(statusOf(ctx.Err()).Code(), "%w while waiting for a connection: %w", ctx.Err(), failure)}
		case ctx.Err() != nil:
			return nil, &unexecuted{error: errorf(statusOf(ctx.Err()).Code(), "%w while waiting for a connection", ctx.Err())}
		}
		select {
		case <-changed:
		case <-c.life.Done():
		case <-ctx.Done():
		}
	}
}

// survey starts the client if need be. It joins the latest failure of each address, and reports
// whether every address has one that counts.
func (c *Client) survey() (ready []*Conn, changed <-chan struct{}, hopeless bool, failure error) {
	const mostNamed = 4
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	hopeless = true
	for _, h := range c.hosts {
		if !c.started && c.life.Err() == nil {
			c.work.Go(h.follow)
		}
		for r := range h.retriers {
			hopeless = hopeless && r.failure != nil && !r.failedAttempt.Before(c.graceEnd)
			if r.failure != nil && len(errs) < mostNamed {
				errs = append(errs, r.failure)
			}
		}
	}
	c.started = true
	return *c.ready.Load(), c.changed, hopeless, errors.Join(errs...)
}

// offer has conn take its turn at calls.
func (c *Client) offer(conn *Conn, r *retrier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.failure = nil
	if c.life.Err() == nil {
		c.conns[conn] = true
		c.publish()
		c.announce()
	}
}

func (c *Client) setAnswering(conn *Conn, answers bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered, offered := c.conns[conn]; offered && answered != answers {
		c.conns[conn] = answers
		c.publish()
	}
}

// publish sets ready, under mu.
func (c *Client) publish() {
	all := slices.Collect(maps.Keys(c.conns))
	ready := slices.DeleteFunc(slices.Clone(all), func(conn *Conn) bool { return !c.conns[conn] })
	if len(ready) == 0 {
		ready = all
	}
	c.ready.Store(&ready)
}

// withdraw gives conn no more calls. If it was the last, every address is tried
// again at once: some may have come back during their backoff.
func (c *Client) withdraw(conn *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, offered := c.conns[conn]; !offered {
		return
	}
	delete(c.conns, conn)
	c.publish()
	if len(c.conns) == 0 {
		c.graceEnd = time.Now().Add(restartGrace)
		for _, h := range c.hosts {
			for r := range h.retriers {
				signal(r.hurry)
			}
		}
	}
}

// fail records why the attempt that began at the given time failed.
func (c *Client) fail(r *retrier, began time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.failure, r.failedAttempt = err, began
	c.announce()
}

// announce wakes the waiting calls, under mu.
func (c *Client) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}
