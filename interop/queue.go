package interop

import (
	"context"
	"net"
	"sync/atomic"
)

// A queue is a net.Listener of the connections that are offered to it.
type queue struct {
	addr    net.Addr
	conns   chan net.Conn
	life    context.Context
	end     context.CancelCauseFunc
	closed  atomic.Bool
	onClose func() error
}

// newQueue returns a queue whose Accept fails with the cause of ctx's end.
func newQueue(ctx context.Context, addr net.Addr, onClose func() error) *queue {
	q := &queue{addr: addr, conns: make(chan net.Conn), onClose: onClose}
	q.life, q.end = context.WithCancelCause(ctx)
	return q
}

// offer reports whether Accept has returned conn.
func (q *queue) offer(ctx context.Context, conn net.Conn) bool {
	select {
	case q.conns <- conn:
		return true
	case <-q.life.Done():
	case <-ctx.Done():
	}
	return false
}

func (q *queue) Accept() (net.Conn, error) {
	if q.life.Err() == nil {
		select {
		case conn := <-q.conns:
			return conn, nil
		case <-q.life.Done():
		}
	}
	return nil, context.Cause(q.life)
}

func (q *queue) Addr() net.Addr { return q.addr }

func (q *queue) Close() error {
	if q.closed.Swap(true) {
		return net.ErrClosed
	}
	q.end(net.ErrClosed)
	return q.onClose()
}
