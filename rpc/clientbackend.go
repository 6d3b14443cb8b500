package rpc

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/auto"
)

const (
	// connectTimeout bounds one attempt, with all its fallbacks.
	connectTimeout = 30 * time.Second
	// A connection that ends sooner than steadyAfter does not reset the backoff.
	steadyAfter = time.Second
)

// A backend keeps a Client connected to one address.
type backend struct {
	retrier
	host   *host
	target auto.Target
	// retire ends the backend. Calls in progress on its connection finish.
	retire context.CancelFunc
}

func startBackend(h *host, address string) *backend {
	ctx, retire := context.WithCancel(h.client.life)
	b := &backend{retrier: newRetrier(), host: h, target: h.target, retire: retire}
	b.target.Address = net.JoinHostPort(address, h.port)
	h.client.work.Go(func() { b.run(ctx) })
	return b
}

func (b *backend) run(ctx context.Context) {
	for {
		began := time.Now()
		if conn, err := b.connect(ctx); err != nil {
			b.host.client.fail(&b.retrier, began, fmt.Errorf("dial %s: %w", b.target.Address, err))
		} else {
			b.use(ctx, conn)
		}
		signal(b.host.lookUp.hurry) // the server may have moved
		if !b.pause(ctx, leastBackoff, b.backoff.NextBackOff()) {
			return
		}
	}
}

func (b *backend) connect(ctx context.Context) (*Conn, error) {
	c := b.host.client
	ctx, cancel := context.WithTimeout(ctx, max(connectTimeout, c.cfg.HandshakeTimeout))
	defer cancel()
	conn, err := c.cfg.dial(ctx, b.target)
	if err != nil {
		return nil, err
	}
	c.work.Go(func() {
		select {
		case <-conn.core.Ended():
		case <-c.life.Done():
		}
		_ = conn.Close() // its calls hear of any failure
	})
	return conn, nil
}

// use offers conn for calls until it takes no more, or ctx ends.
func (b *backend) use(ctx context.Context, conn *Conn) {
	c, began := b.host.client, time.Now()
	c.offer(conn, &b.retrier)
	select {
	case <-conn.core.Refusing():
	case <-ctx.Done():
	}
	c.withdraw(conn)
	conn.core.Drain(0)
	if time.Since(began) >= steadyAfter {
		b.backoff.Reset()
	}
}
