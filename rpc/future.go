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
// A call that is alone on its connection leaves at once. While others are in progress, calls that
// are started together leave together: when one is waited for, when there are 16, or after a
// millisecond at most. They are not ordered.
//
// A call that has interceptors, or must wait for a [Client] to connect, runs on a goroutine with a
// copy of req. Any other needs none, and stays with the server that it was started on, even if that
// refuses it. [NotExecuted] then says that it is safe to start again.
func CallAsync[Req, Reply serde.View](ctx context.Context, c Caller, m *Method, req serde.Message, opts ...CallOption) *Future[Reply] {
	f := new(Future[Reply])
	if !f.begin(ctx, c, m, req, opts) {
		f.beginOnGoroutine(m, req, func(req serde.Table) (serde.Table, error) {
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
	// ended is made only for Done, or a context that can end.
	ended *event
}

// An event happens once, at a call's end.
type event struct {
	once sync.Once
	done chan struct{}
	// unwatch, if set, stops the watch on the call's context.
	unwatch func() bool
}

func newEvent() *event { return &event{done: make(chan struct{})} }

func (e *event) fire() {
	e.once.Do(func() {
		if e.unwatch != nil {
			e.unwatch()
		}
		close(e.done)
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
		f.ended = newEvent()
		f.ended.unwatch = context.AfterFunc(ctx, f.resolve)
		call.stream.OnEnd(f.ended.fire, false)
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

// beginOnGoroutine runs call on a goroutine, with a copy of req.
func (f *future) beginOnGoroutine(m *Method, req serde.Message, call func(serde.Table) (serde.Table, error)) {
	copied, err := copyRequest(m, req)
	if err != nil {
		f.err = err
		return
	}
	f.ended = newEvent()
	go func() {
		f.reply, f.err = call(copied)
		f.ended.fire()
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
	if f.ended == nil {
		f.ended = newEvent()
		if f.call == nil {
			f.ended.fire()
		}
	}
	if f.call != nil {
		f.call.stream.OnEnd(f.ended.fire, true)
	}
	return f.ended.done
}
