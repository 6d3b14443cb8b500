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
	// Options and replies are too large for registers, and so stay in the call where they can.
	if conn, ok := c.(*Conn); ok && len(conn.cfg.unary) == 0 {
		call := newUnary(conn, m)
		call.options.add(opts)
		err := call.run(ctx, req)
		reply := Reply(call.input.table)
		call.recycle()
		return reply, err
	}
	var options CallOption
	options.add(opts)
	if err := options.check(m); err != nil {
		return Reply{}, err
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

var unaryCalls = sync.Pool{New: func() any {
	call := new(clientCall)
	call.stream.Placer = call
	return call
}}

func newUnary(c *Conn, m *Method) *clientCall {
	call := unaryCalls.Get().(*clientCall)
	call.conn, call.method = c, m
	return call
}

func (c *Conn) call(ctx context.Context, m *Method, req any, options CallOption) (decoded, error) {
	call := newUnary(c, m)
	call.options = options
	err := call.run(ctx, req)
	result := decoded{call.input.table, call.value}
	call.recycle()
	return result, err
}

// run makes a unary call, and leaves its reply as decode does.
func (call *clientCall) run(ctx context.Context, req any) error {
	request, err := call.request(ctx, req)
	if err != nil {
		return err
	}
	var r core.Received
	err = call.conn.core.Call(ctx, &call.stream, request, &r)
	return call.conclude(ctx, &r, err)
}

func (call *clientCall) request(ctx context.Context, req any) (*core.Message, error) {
	if err := call.options.check(call.method); err != nil {
		return nil, err
	}
	call.stream.Into = call.options.into
	return call.opening(ctx, req, true)
}

// conclude ends a unary call, whose stream's first Recv gave r and err.
func (call *clientCall) conclude(ctx context.Context, r *core.Received, err error) error {
	if in := &call.input; err == nil && r.End && len(r.Header) == 0 { // as for most replies
		in.body, in.buffer, call.replied, call.end = r.Body, r.Buffer, true, io.EOF
	} else {
		in.received, err = call.only(ctx, r, err)
	}
	call.stream.Close()
	call.report()
	if err != nil {
		return err
	}
	// Only now may the lease let go of its last reply: the request could refer to it.
	return call.decode(call.options.codecOf(call.method))
}

func (call *clientCall) recycle() {
	call.stream.Recycle()
	call.clientCallState = clientCallState{}
	unaryCalls.Put(call)
}
