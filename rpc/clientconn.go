package rpc

import (
	"context"
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports/auto"
)

const (
	// connectTimeout bounds one attempt, with all its fallbacks.
	connectTimeout = 30 * time.Second
	// A connection that ends sooner than steadyAfter does not reset the backoff.
	steadyAfter = time.Second
	// A Client pings each connection that it uses every pingEvery, and prefers the others to one
	// that has not answered in pingTimeout.
	pingEvery, pingTimeout = time.Second, 2 * time.Second
)

// keepConnected keeps a Client connected to one address, until r is retired.
func (h *host) keepConnected(r *retrier, target auto.Target) {
	c := h.client
	for {
		began := time.Now()
		ctx, cancel := context.WithTimeout(r.life, max(connectTimeout, c.cfg.HandshakeTimeout))
		conn, err := c.cfg.dial(ctx, target)
		cancel()
		if err != nil {
			c.fail(r, began, fmt.Errorf("dial %s: %w", target.Address, err))
		} else {
			c.use(r, conn)
		}
		channel.Signal(h.lookUp.retryNow) // the server may have moved
		if !r.pause(leastBackoff, r.backoff.NextBackOff()) {
			return
		}
	}
}

// use offers conn for calls until it takes no more, or r is retired. Calls in progress then finish.
func (c *Client) use(r *retrier, conn *Conn) {
	began := time.Now()
	conn.used = make(chan struct{}, 1)
	c.offer(conn, r)
	c.ping(r, conn)
	c.withdraw(conn)
	conn.core.Drain(0)
	c.work.Go(func() {
		select {
		case <-conn.core.Ended():
		case <-c.life.Done():
		}
		_ = conn.Close() // its calls hear of any failure
	})
	if time.Since(began) >= steadyAfter {
		r.backoff.Reset()
	}
}

// ping pings conn for as long as calls go to it. An idle client sends nothing.
func (c *Client) ping(r *retrier, conn *Conn) {
	var pong <-chan struct{}
	var late, nextPing <-chan time.Time
	for used := conn.used; ; {
		select {
		case <-used:
			used, pong, late = nil, conn.core.Ping(), time.After(pingTimeout)
		case <-late:
			c.setAnswering(conn, false)
		case <-pong:
			c.setAnswering(conn, true)
			pong, late, nextPing = nil, nil, time.After(pingEvery)
		case <-nextPing:
			used = conn.used
		case <-conn.core.Refusing():
			return
		case <-r.life.Done():
			return
		}
	}
}
