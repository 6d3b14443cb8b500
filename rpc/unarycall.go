package rpc

import (
	"context"
	"io"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Call makes a unary call. Generated clients use it.
func Call[Reply serde.View](ctx context.Context, c Caller, m *Method, req serde.Message, opts ...CallOption) (Reply, error) {
	var options CallOption
	if len(opts) > 0 {
		options.add(opts)
		if err := options.check(m); err != nil {
			return Reply{}, err
		}
	}
	if len(c.configuration().unary) == 0 {
		t, err := c.call(ctx, m, req, options)
		return Reply(t), err
	}
	return unbox[Reply](interceptedCall(c, m, box[Reply], options)(ctx, req))
}

func interceptedCall(c Caller, m *Method, view func(serde.Table) any, options CallOption) UnaryNext {
	return c.configuration().interceptUnary(m, func(ctx context.Context, boxed any) (any, error) {
		req, err := unboxMessage(boxed, nil)
		if err != nil {
			return nil, err
		}
		t, err := c.call(ctx, m, req, options)
		if err != nil {
			return nil, err
		}
		return view(t), nil
	})
}

var unaryCalls = sync.Pool{New: func() any { return new(clientCall) }}

func (c *Conn) call(ctx context.Context, m *Method, req serde.Message, options CallOption) (serde.Table, error) {
	call, request, err := c.newUnary(ctx, m, req, &options)
	if err != nil {
		return serde.Table{}, err
	}
	var r core.Received
	err = c.core.Call(&call.stream, request, &r, ctx.Done())
	t, err := call.conclude(ctx, &r, err)
	call.recycle()
	return t, err
}

func (c *Conn) newUnary(ctx context.Context, m *Method, req serde.Message, options *CallOption) (*clientCall, *core.Message, error) {
	request, err := c.opening(ctx, m, options, req, true)
	if err != nil {
		return nil, nil, err
	}
	call := unaryCalls.Get().(*clientCall)
	call.conn, call.method, call.options = c, m, *options
	call.stream.Borrow, call.stream.Into = options.lease != nil, options.into
	return call, request, nil
}

// conclude ends a unary call, whose stream's first Recv gave r and err.
func (call *clientCall) conclude(ctx context.Context, r *core.Received, err error) (serde.Table, error) {
	var reply payload.Message
	if err == nil && r.End && len(r.Header) == 0 { // as for most replies
		reply.Body, reply.Buffer, call.replied, call.end = r.Body, r.Buffer, true, io.EOF
	} else {
		reply, err = call.only(ctx, r, err)
	}
	call.stream.Close()
	// Only now may the lease let go of its last reply: the request could refer to it.
	return call.accept(&reply, err)
}

func (call *clientCall) recycle() {
	call.stream.Recycle()
	call.clientCallState = clientCallState{}
	unaryCalls.Put(call)
}
