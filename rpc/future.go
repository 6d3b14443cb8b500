package rpc

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A Future is a unary call that has been started. Its methods are safe for concurrent use.
type Future[Reply serde.View] struct{ future }

// Wait returns the call's outcome, once there is one. Options such as [Header] and [Borrow]
// have their effect by then.
func (f *Future[Reply]) Wait() (Reply, error) {
	f.resolve()
	return Reply(f.reply), f.err
}

// Done returns a channel that is closed when Wait would not block.
func (f *Future[Reply]) Done() <-chan struct{} { return f.channel() }

// CallAsync starts a unary call, and returns when req is the caller's again. Generated async
// clients use it.
//
// The call needs no goroutine, unless it has interceptors or must wait for a connection.
func CallAsync[Req, Reply serde.View](ctx context.Context, c Caller, m *Method, req serde.Message, opts ...CallOption) *Future[Reply] {
	f := new(Future[Reply])
	if !f.begin(ctx, c, m, req, opts) {
		f.beginApart(m, req, func(req serde.Table) (serde.Table, error) {
			reply, err := Call[Reply](ctx, c, m, any(Req(req)).(serde.Message), opts...)
			return serde.Table(reply), err
		})
	}
	return f
}

type future struct {
	// resolving is held by the one goroutine that waits for the call.
	resolving sync.Mutex
	reply     serde.Table
	err       error
	ctx       context.Context

	// mu guards these. call is nil once it has been resolved, or if it has a goroutine. It changes
	// only under both locks.
	mu   sync.Mutex
	call *clientCall
	// bell is made only for Done, or a context that can end.
	bell *bell
}

// A bell tells of a call's end.
type bell struct {
	once sync.Once
	done chan struct{}
	// unwatch, if set, stops the watch on the call's context.
	unwatch func() bool
}

func newBell() *bell { return &bell{done: make(chan struct{})} }

func (b *bell) ring() {
	b.once.Do(func() {
		if b.unwatch != nil {
			b.unwatch()
		}
		close(b.done)
	})
}

// begin reports false if the call needs a goroutine.
func (f *future) begin(ctx context.Context, c Caller, m *Method, req serde.Message, opts []CallOption) bool {
	conn, _ := c.(*Conn)
	if client, ok := c.(*Client); ok {
		conn = pick(*client.ready.Load(), client.turn.Add(1))
	}
	if conn == nil || len(conn.cfg.unary) > 0 {
		return false
	}
	call := newUnary(conn, m)
	call.options.add(opts)
	request, err := call.request(ctx, req)
	if err != nil {
		call.recycle()
		f.err = err
		return true
	}
	if conn.core.Begin(&call.stream, request) != nil {
		call.recycle()
		return false // a Client has other connections, and a Conn has the error
	}
	f.ctx, f.call = ctx, call
	if ctx.Done() != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.bell = newBell()
		f.bell.unwatch = context.AfterFunc(ctx, f.resolve)
		call.stream.OnEnd(f.bell.ring, false)
	}
	return true
}

func copyRequest(m *Method, req serde.Message) (copied serde.Table, err error) {
	encoded, err := serde.Marshal(req)
	if err == nil {
		copied, err = m.Request.Verify(encoded)
	}
	if err != nil {
		return copied, &unexecuted{error: errorf(codes.Internal, "encode the message: %w", err)}
	}
	return copied, nil
}

// beginApart runs call on a goroutine, with a copy of req.
func (f *future) beginApart(m *Method, req serde.Message, call func(serde.Table) (serde.Table, error)) {
	copied, err := copyRequest(m, req)
	if err != nil {
		f.err = err
		return
	}
	f.bell = newBell()
	go func() {
		f.reply, f.err = call(copied)
		f.bell.ring()
	}()
}

func (f *future) resolve() {
	f.resolving.Lock()
	defer f.resolving.Unlock()
	call := f.call
	if call == nil {
		<-f.channel()
		return
	}
	var r core.Received
	err := call.stream.Await(&r, f.ctx.Done())
	f.err = call.conclude(f.ctx, &r, err)
	f.reply = call.input.table
	f.mu.Lock()
	f.call, f.ctx = nil, nil
	f.mu.Unlock()
	call.recycle()
}

func (f *future) channel() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bell == nil {
		f.bell = newBell()
		if f.call == nil {
			f.bell.ring()
		}
	}
	if f.call != nil {
		f.call.stream.OnEnd(f.bell.ring, true)
	}
	return f.bell.done
}
