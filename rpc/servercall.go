package rpc

import (
	"runtime/debug"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A serverCall is a call of any kind, and the job that runs its handler.
type serverCall struct {
	stream core.Stream
	invocation
}

// An invocation is one run of a handler, whatever brings its request and takes its reply.
type invocation struct {
	conn  *serverConn
	route *route
	ctx   *callContext
	// streamed is nil if the only request came with the call's opening.
	streamed *serverStream
	// request is kept until the reply is made, since that may refer to it.
	request Input
	// codec is for the reply of a unary method.
	codec Codec
	// executed says that user code has been given the call.
	executed bool
}

var serverCalls = sync.Pool{New: func() any {
	call := new(serverCall)
	call.stream.Handler, call.stream.Placer = call, call
	return call
}}

func (call *serverCall) Habit() *transports.Habit {
	if !call.stream.Unary {
		return nil
	}
	return &call.route.habit
}

func (call *serverCall) Cancel(reset bool) {
	if reset {
		call.ctx.abandon()
	} else {
		call.ctx.cancel()
	}
}

// Free reuses a unary call. A goroutine of a streaming handler's may outlive it.
func (call *serverCall) Free() {
	if call.stream.Unary {
		call.stream.Recycle()
		call.invocation = invocation{}
		serverCalls.Put(call)
	}
}

func (call *serverCall) Run() {
	if !call.stream.Admit(int(call.route.replySize.Load())) {
		return
	}
	if call.conn.server.cfg.timeCalls {
		call.ctx.state().clock = call.stream.Clock
	}
	if call.stream.Unary {
		call.request.body, call.request.buffer = call.stream.Request.Body, call.stream.Request.Buffer
	} else {
		call.request, call.streamed = Input{}, newServerStream(call)
	}
	var reply any
	err := errHandlerExited
	defer func() {
		if v := recover(); v != nil {
			err = call.panicked(v)
		}
		call.finish(reply, err, call.stream.Finish)
	}()
	switch {
	case call.ctx.Err() != nil:
		err = contextError(call.ctx)
	case call.streamed == nil:
		reply, err = call.runUnary()
	case call.route.Method.streams():
		err = call.runStream()
	default:
		reply, err = call.runUnaryOnStream()
	}
}

var errHandlerExited = errorf(codes.Internal, "the handler ended its goroutine without returning")

// panicked logs the value, which may hold what no client should see, and returns the call's error.
func (call *invocation) panicked(v any) error {
	name := call.route.Method.Name
	call.conn.server.logger().Error("rpc: a handler panicked", "method", name, "panic", v, "stack", string(debug.Stack()))
	return errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", name)
}

func (call *invocation) runUnary() (any, error) {
	r := call.route
	if r.Dispatcher != nil {
		return call.dispatchUnary()
	}
	codec := r.Codec
	if r.direct != nil {
		codec = (*tableCodec)(r.Method.Request)
	}
	req, err := call.request.decodeRequest(call.ctx, codec)
	call.executed, call.codec = err == nil, codec
	switch {
	case err != nil:
		return nil, err
	case r.direct != nil:
		return r.direct(call.ctx, call.request.table)
	case call.request.places != nil && !r.bare:
		call.request.places.discardUnlessClaimed(call.ctx)
	}
	return r.intercepted(call.ctx, req)
}

func (call *invocation) dispatchUnary() (reply any, err error) {
	call.executed = true
	decode := func(codec Codec) (any, error) { return call.request.decodeRequest(call.ctx, codec) }
	reply, call.codec, err = call.route.Dispatcher.ServeUnary(call.ctx, decode, call.conn.server.aroundUnary)
	return reply, err
}

// runUnaryOnStream runs a unary method once its stream has proved to hold one request.
func (call *serverCall) runUnaryOnStream() (_ any, err error) {
	if call.request.received, err = call.streamed.take(); err != nil {
		return nil, err
	}
	return call.runUnary()
}

func (call *serverCall) runStream() error {
	r, server := call.route, call.conn.server
	call.executed = true
	if r.Dispatcher != nil {
		return r.Dispatcher.ServeStream(call.ctx, call.streamed.with, server.aroundStream)
	}
	return chainServerStream(server.cfg.streams, r.Method, r.Stream)(call.ctx, call.streamed)
}

// decodeRequest also makes the request the one that Retain keeps.
func (in *Input) decodeRequest(ctx *callContext, codec Codec) (any, error) {
	cfg := &ctx.conn.server.cfg
	in.lent = cfg.borrow
	if cfg.placer != nil {
		in.places = ctx.places()
	}
	req, err := in.decode(codec)
	if err != nil {
		return nil, codecError(err, codes.InvalidArgument, "the request of %s is malformed", ctx.method.Name)
	}
	if in.buffer != nil {
		ctx.borrowed.Store(in.buffer)
	}
	return req, nil
}

// finish gives the call's last message to send, after which call may have been reused.
func (call *invocation) finish(reply any, err error, send func(*core.Message)) {
	ctx, lends := call.ctx, call.ctx.lendsReply(reply, call.route.bare)
	m, err := call.lastMessage(reply, err, lends)
	if call.executed {
		ctx.report(err)
	}
	if lends {
		m.OnFree(ctx.replied)
	}
	request := call.request.buffer
	send(m)
	request.Release()
	if !lends {
		ctx.replied()
	}
}

// lastMessage also returns the error that the message tells of.
func (call *invocation) lastMessage(reply any, err error, lends bool) (m *core.Message, _ error) {
	c, method := call.conn, call.route.Method
	var h header
	h.metadata, h.trailer = call.ctx.end()
	if call.streamed != nil {
		m, err = call.streamed.end(&call.request.received, err)
	}
	var refusal error
	h.hasBody = err == nil && !method.ServerStreams
	if err != nil {
		h.status, h.refused = statusOf(err), !call.executed
	}
	if m == nil {
		m = core.NewMessage()
		if h.hasBody {
			refusal = call.encodeReply(m, reply)
		}
	}
	if refusal == nil {
		refusal = encodeHeader(m, &h, "", c.peer)
	}
	call.route.noteReply(m.Size)
	if refusal == nil && m.Size > core.InlineLimit {
		m.Refers = m.Refers && !lends
		if err := c.core.Hold(m, call.request.body, call.request.buffer); err != nil {
			refusal = &localError{codes.ResourceExhausted, err}
		}
	}
	if refusal != nil {
		m.Free()
		return encodeFailure(refusal, false), refusal
	}
	return m, err
}

// encodeReply runs after the handler's own recovery, and a codec may panic too.
func (call *invocation) encodeReply(m *core.Message, reply any) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = call.panicked(v)
		}
	}()
	codec := call.codec
	if codec == nil { // a handler of a stream of requests has sent nothing
		codec = call.streamed.codec
	}
	return encodeBody(m, codec, reply, call.conn.peer)
}
