package rpc

import (
	"context"
	"io"
	"sync"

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
		reply, err := c.call(ctx, m, req, options)
		return Reply(reply.table), err
	}
	options.codec = FlatBuffers[Reply](m.Reply)
	return unbox[Reply](interceptedCall(ctx, c, m, req, options))
}

// Invoke makes a unary call with a codec, and returns what that made of the reply.
func Invoke(ctx context.Context, c Caller, m *Method, codec Codec, req any, opts ...CallOption) (any, error) {
	options := CallOption{codec: codec}
	options.add(opts)
	if err := options.check(m); err != nil {
		return nil, err
	}
	if len(c.configuration().unary) == 0 {
		reply, err := c.call(ctx, m, req, options)
		return reply.value, err
	}
	return interceptedCall(ctx, c, m, req, options)
}

func interceptedCall(ctx context.Context, c Caller, m *Method, req any, options CallOption) (any, error) {
	return c.configuration().interceptUnary(m, func(ctx context.Context, req any) (any, error) {
		reply, err := c.call(ctx, m, req, options)
		return reply.value, err
	})(ctx, req)
}

var unaryCalls = sync.Pool{New: func() any { return new(clientCall) }}

func (c *Conn) call(ctx context.Context, m *Method, req any, options CallOption) (result decoded, err error) {
	call, request, err := c.newUnary(ctx, m, req, &options)
	if err != nil {
		return result, err
	}
	var r core.Received
	err = c.core.Call(&call.stream, request, &r, ctx.Done())
	result, err = call.conclude(ctx, &r, err)
	call.recycle()
	return result, err
}

func (c *Conn) newUnary(ctx context.Context, m *Method, req any, options *CallOption) (*clientCall, *core.Message, error) {
	request, err := c.opening(ctx, m, options, req, true)
	if err != nil {
		return nil, nil, err
	}
	call := unaryCalls.Get().(*clientCall)
	call.conn, call.method, call.options = c, m, *options
	call.stream.Borrow, call.stream.Into = options.pooled(), options.into
	return call, request, nil
}

// conclude ends a unary call, whose stream's first Recv gave r and err.
func (call *clientCall) conclude(ctx context.Context, r *core.Received, err error) (decoded, error) {
	var reply received
	if err == nil && r.End && len(r.Header) == 0 { // as for most replies
		reply.body, reply.buffer, call.replied, call.end = r.Body, r.Buffer, true, io.EOF
	} else {
		reply, err = call.only(ctx, r, err)
	}
	call.stream.Close()
	call.report()
	if err != nil {
		return decoded{}, err
	}
	// Only now may the lease let go of its last reply: the request could refer to it.
	return call.decode(call.options.codecOf(call.method), reply)
}

func (call *clientCall) recycle() {
	call.stream.Recycle()
	call.clientCallState = clientCallState{}
	unaryCalls.Put(call)
}
