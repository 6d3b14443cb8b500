package rpc

import (
	"runtime/debug"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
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
	request payload.Message
	// executed says that user code has been given the call.
	executed bool
}

var serverCalls = sync.Pool{New: func() any {
	call := new(serverCall)
	call.stream.Handler = call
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
	if !call.route.method.ServerStreams && !call.stream.Admit(call.route.large.Load()) {
		return
	}
	if call.stream.Unary {
		call.request.Body, call.request.Buffer = call.stream.Request.Body, call.stream.Request.Buffer
	} else {
		call.request, call.streamed = payload.Message{}, newServerStream(call)
	}
	var reply serde.Message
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
	case call.route.method.streams():
		err = call.runStream()
	default:
		reply, err = call.runUnaryOnStream()
	}
}

var errHandlerExited = errorf(codes.Internal, "the handler ended its goroutine without returning")

// panicked logs the value, which may hold what no client should see, and returns the call's error.
func (call *invocation) panicked(v any) error {
	name := call.route.method.Name
	call.conn.server.logger().Error("rpc: a handler panicked", "method", name, "panic", v, "stack", string(debug.Stack()))
	return errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", name)
}

func (call *invocation) runUnary() (serde.Message, error) {
	r := call.route
	req, err := verifyRequest(call.ctx, &call.request)
	call.executed = err == nil
	switch {
	case err != nil:
		return nil, err
	case r.foreign != nil:
		return r.foreign.ServeUnary(call.ctx, call.request.Body, call.conn.server.aroundUnary)
	case r.intercepted != nil:
		return unboxMessage(r.intercepted(call.ctx, r.view(req)))
	}
	return r.unary(call.ctx, req)
}

// runUnaryOnStream runs a unary method once its stream has proved to hold one request.
func (call *serverCall) runUnaryOnStream() (_ serde.Message, err error) {
	if call.request, err = call.streamed.take(); err != nil {
		return nil, err
	}
	return call.runUnary()
}

func (call *serverCall) runStream() error {
	r, server := call.route, call.conn.server
	call.executed = true
	if r.foreign != nil {
		return r.foreign.ServeStream(call.ctx, call.streamed, server.aroundStream)
	}
	return chainServerStream(server.cfg.streams, r.method, r.stream)(call.ctx, call.streamed)
}

// verifyRequest checks a request, and makes it the one that Retain keeps.
func verifyRequest(ctx *callContext, request *payload.Message) (t serde.Table, err error) {
	if m := ctx.method; m.Request == nil {
		request.Whole()
	} else if t, err = request.Open(m.Request, nil); err != nil {
		return t, errorf(codes.InvalidArgument, "the request of %s is malformed: %w", m.Name, err)
	}
	if request.Buffer != nil {
		ctx.borrowed.Store(request.Buffer)
	}
	return t, nil
}

// finish gives the call's last message to send, after which call may have been reused.
func (call *invocation) finish(reply serde.Message, err error, send func(*core.Message)) {
	ctx, lends := call.ctx, call.ctx.lendsReply()
	m, err := call.lastMessage(reply, err, lends)
	if call.executed {
		ctx.report(err)
	}
	if lends {
		m.OnFree(ctx.replied)
	}
	request := call.request.Buffer
	send(m)
	request.Release()
	if !lends {
		ctx.replied()
	}
}

// lastMessage also returns the error that the message tells of.
func (call *invocation) lastMessage(reply serde.Message, err error, lends bool) (m *core.Message, _ error) {
	c, method := call.conn, call.route.method
	var h header
	h.metadata, h.trailer = call.ctx.end()
	if call.streamed != nil {
		m, err = call.streamed.end(&call.request, err)
	}
	var refusal error
	h.hasBody = err == nil && !method.ServerStreams
	if err != nil {
		h.status, h.refused = statusOf(err), !call.executed
	}
	if m == nil {
		m = core.NewMessage()
		if h.hasBody {
			refusal = encodeBody(m, reply, c.peer)
		}
	}
	if refusal == nil {
		refusal = encodeHeader(m, &h, "", c.peer)
	}
	if refusal == nil && m.Size > core.InlineLimit {
		call.route.large.Store(true)
		m.Refers = m.Refers && !lends
		if err := c.core.Hold(m, call.request.Body, call.request.Buffer); err != nil {
			refusal = &localError{codes.ResourceExhausted, err}
		}
	}
	if refusal != nil {
		m.Free()
		return encodeFailure(refusal, false), refusal
	}
	return m, err
}
