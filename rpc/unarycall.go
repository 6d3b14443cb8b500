package rpc

import (
	"context"
	"io"
	"sync"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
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

var unaryCalls = sync.Pool{New: func() any { return &clientCall{in: inbox{ready: make(chan struct{}, 1)}} }}

func (c *Conn) call(ctx context.Context, m *Method, req serde.Message, options CallOption) (serde.Table, error) {
	call := unaryCalls.Get().(*clientCall)
	call.method, call.options = m, options
	p, err := call.open(ctx, c, &header{hasBody: true, last: true}, req)
	if err == nil {
		p.out.Into = options.into
		lent := p.send(c.transport, call.in.id, transports.Open)
		if !c.transport.Wait(call.in.id, call.in.ready, ctx.Done()) {
			call.giveUp(contextError(ctx))
		}
		if err = call.in.end; err == io.EOF && call.gotOnly { //nolint:errorlint // it is never wrapped
			err = nil
		} else {
			err = call.fail(err)
		}
		if lent {
			p.reclaim(c.transport)
		}
	}
	// Only now may the lease let go of its last reply: req could refer to it.
	t, err := call.accept(&call.only, err)
	call.conn, call.options, call.header, call.trailer, call.answered = nil, CallOption{}, nil, nil, false
	call.in.conn, call.in.end, call.only, call.gotOnly = nil, nil, delivery{}, false
	unaryCalls.Put(call)
	return t, err
}

// isPlainReply reports whether a message is a body and nothing else, as most are.
func isPlainReply(m *transports.Message) bool {
	return len(m.Header) == 1 && m.Header[0] == flagBody && m.Oversize == 0
}

// receivePlain is receive for a unary call whose first message is plain and its last.
func (call *clientCall) receivePlain(m *transports.Message) {
	c := call.conn
	c.calls.Take(m.Stream)
	c.closeIfDrained()
	c.transport.Release(m.Receipt)
	call.only.Body, call.only.Buffer, call.gotOnly, call.in.end = m.Body, m.Buffer, true, io.EOF
	signal(call.in.ready)
}

// giveUp ends a unary call with err, unless it has just ended.
func (call *clientCall) giveUp(err error) {
	c := call.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.remove(call.in.id) {
		c.transport.Reset(call.in.id)
		call.in.end = err
	} else {
		<-call.in.ready
	}
}

// fail frees what a unary call holds that ended with end and no reply to show, and
// returns its error.
func (call *clientCall) fail(end error) error {
	call.only.release(call.in.conn)
	if call.options.into != nil {
		call.in.conn.Detach(&transports.Outgoing{Stream: call.in.id}) // after the reset, it stops the landing
	}
	if end == io.EOF { //nolint:errorlint // it is never wrapped
		return call.noReply()
	}
	return end
}
