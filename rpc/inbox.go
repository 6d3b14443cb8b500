package rpc

import (
	"context"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A delivery is a body that arrived, and what it holds.
type delivery struct {
	payload.Message
	receipt transports.Receipt
}

func deliveryOf(m *transports.Message, head []byte) delivery {
	return delivery{payload.Message{Head: head, Body: m.Body, Buffer: m.Buffer}, m.Receipt}
}

// settle gives back the window and the budget, and keeps the memory.
func (d *delivery) settle(conn transports.Conn) {
	if d.receipt != (transports.Receipt{}) {
		conn.Release(d.receipt)
		d.receipt = transports.Receipt{}
	}
}

func (d *delivery) release(conn transports.Conn) {
	d.settle(conn)
	d.Buffer.Release()
	*d = delivery{}
}

// An inbox is the receiving half of a stream. The transport's windows bound it.
type inbox struct {
	conn  transports.Conn
	id    transports.StreamID
	ready chan struct{}

	mu    sync.Mutex
	queue ring.Queue[delivery]
	// end follows the queue: io.EOF, or the error that ended the stream.
	end error
}

// put adds d if it has a body, and then end if that is not nil. Nothing is added
// after an end.
func (in *inbox) put(d delivery, hasBody bool, end error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if hasBody && in.end == nil {
		in.queue.Push(d)
	} else {
		d.release(in.conn)
	}
	if in.end == nil {
		in.end = end
	}
	signal(in.ready)
}

// settle gives back what the queue holds of the transport's windows.
func (in *inbox) settle() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for i := range in.queue.Len() {
		in.queue.At(i).settle(in.conn)
	}
}

// abort drops the queue and makes err the end.
func (in *inbox) abort(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.queue.Len() > 0 {
		d := in.queue.Pop()
		d.release(in.conn)
	}
	in.end = err
	signal(in.ready)
}

// ended returns the end, if it is known.
func (in *inbox) ended() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.end
}

// take waits for a delivery, the end of the stream, or that of ctx.
func (in *inbox) take(ctx context.Context) (delivery, error) {
	for {
		in.mu.Lock()
		if in.queue.Len() > 0 {
			d := in.queue.Pop()
			in.mu.Unlock()
			return d, nil
		}
		end := in.end
		in.mu.Unlock()
		if end != nil {
			return delivery{}, end
		}
		if !in.conn.Wait(in.id, in.ready, ctx.Done()) {
			return delivery{}, contextError(ctx)
		}
	}
}
