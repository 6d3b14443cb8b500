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
	request, err := c.opening(ctx, m, &options, req, true)
	if err != nil {
		return serde.Table{}, err
	}
	call := unaryCalls.Get().(*clientCall)
	call.conn, call.method, call.options = c, m, options
	call.stream.Borrow, call.stream.Into = options.lease != nil, options.into

	var r core.Received
	var reply payload.Message
	err = c.core.Call(&call.stream, request, &r, ctx.Done())
	if err == nil && r.End && len(r.Header) == 0 { // as for most replies
		reply.Body, reply.Buffer, call.replied, call.end = r.Body, r.Buffer, true, io.EOF
	} else {
		reply, err = call.only(ctx, &r, err)
	}
	call.stream.Close()
	// Only now may the lease let go of its last reply: req could refer to it.
	t, err := call.accept(&reply, err)
	call.stream.Recycle()
	call.clientCallState = clientCallState{}
	unaryCalls.Put(call)
	return t, err
}
