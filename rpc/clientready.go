package rpc

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/channel"
)

// This file keeps a Client's set of the connections that take calls, and has calls wait for one.

// restartGrace is how long calls wait after the last connection is lost, so that
// a quick restart fails none.
const restartGrace = time.Second

// awaitConns returns at least one connection.
func (c *Client) awaitConns(ctx context.Context, m *Method, waitForReady bool) ([]*Conn, error) {
	defer c.timeWait(ctx, m)()
	for {
		ready, changed, allFailed, failure := c.connectivity()
		switch {
		case c.life.Err() != nil:
			return nil, errClientClosed
		case len(ready) > 0:
			return ready, nil
		case allFailed && !waitForReady:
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

// connectivity starts the client if need be. It joins the latest failure of each address, and reports
// whether every address has one that counts.
func (c *Client) connectivity() (ready []*Conn, changed <-chan struct{}, allFailed bool, failure error) {
	const mostNamed = 4
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	allFailed = true
	for _, h := range c.hosts {
		if !c.started && c.life.Err() == nil {
			c.work.Go(h.follow)
		}
		for r := range h.retriers {
			allFailed = allFailed && r.failure != nil && !r.failedAttempt.Before(c.graceEnd)
			if r.failure != nil && len(errs) < mostNamed {
				errs = append(errs, r.failure)
			}
		}
	}
	c.started = true
	return *c.ready.Load(), c.changed, allFailed, errors.Join(errs...)
}

// offer has conn take its turn at calls.
func (c *Client) offer(conn *Conn, r *retrier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.failure = nil
	if c.life.Err() == nil {
		c.conns[conn] = true
		c.publish()
		c.wakeCalls()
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
				channel.Signal(r.retryNow)
			}
		}
	}
}

// fail records why the attempt that began at the given time failed.
func (c *Client) fail(r *retrier, began time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.failure, r.failedAttempt = err, began
	c.wakeCalls()
}

// wakeCalls wakes the waiting calls, under mu.
func (c *Client) wakeCalls() {
	close(c.changed)
	c.changed = make(chan struct{})
}
