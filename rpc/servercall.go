package rpc

import (
	"runtime/debug"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A serverCall is a call of any kind, from its first message to the departure of
// its last. It is the job that runs the handler.
type serverCall struct {
	conn *serverConn
	id   transports.StreamID
	// route and ctx are nil if the call was refused, and stream if its only
	// request came with its opening.
	route  *route
	ctx    *callContext
	stream *serverStream
	// request is kept until the reply has left, since that may refer to it.
	request delivery
	// executed says that user code has been given the call.
	executed bool
	// cost is what the call has added to the server's callMemory.
	cost    int64
	booking booking
	// reset says that the client has given the call up, and onReset, if made, is closed
	// then. The context cannot tell, since it ends with the handler. conn.mu guards both.
	reset   bool
	onReset chan struct{}
}

var serverCalls = sync.Pool{New: func() any { return new(serverCall) }}

func (call *serverCall) Habit() *transports.Habit {
	if call.stream != nil {
		return nil
	}
	return &call.route.habit
}

func (call *serverCall) Run() {
	if call.conn.replies.admit(call) {
		call.handle()
	}
}

func (call *serverCall) handle() {
	var reply serde.Message
	err := errHandlerExited
	defer func() {
		if v := recover(); v != nil {
			// The value stays in the log: it may hold what no client should see.
			name := call.route.method.Name
			call.conn.server.logger().Error("rpc: a handler panicked", "method", name, "panic", v, "stack", string(debug.Stack()))
			err = errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", name)
		}
		call.finish(reply, err)
	}()
	switch {
	case call.ctx.Err() != nil:
		err = contextError(call.ctx)
	case call.stream == nil:
		reply, err = call.runUnary()
	case call.route.method.streams():
		reply, err = call.runStream()
	default:
		reply, err = call.runUnaryOnStream()
	}
}

var errHandlerExited = errorf(codes.Internal, "the handler ended its goroutine without returning")

func (call *serverCall) runUnary() (serde.Message, error) {
	r := call.route
	req, err := verifyRequest(call.ctx, &call.request)
	switch call.executed = err == nil; {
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
	if call.request, err = call.stream.take(); err != nil {
		return nil, err
	}
	return call.runUnary()
}

// runStream returns the reply of a method that has just one.
func (call *serverCall) runStream() (serde.Message, error) {
	r, stream := call.route, call.stream
	call.executed = true
	var err error
	if server := call.conn.server; r.foreign != nil {
		err = r.foreign.ServeStream(call.ctx, stream, server.aroundStream)
	} else {
		err = chainServerStream(server.cfg.streams, r.method, r.stream)(call.ctx, stream)
	}
	return stream.only, err
}

// verifyRequest checks a request, and makes it the one that Retain keeps.
func verifyRequest(ctx *callContext, request *delivery) (t serde.Table, err error) {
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

// finish sends the call's last message.
func (call *serverCall) finish(reply serde.Message, err error) {
	var h header
	if call.ctx != nil {
		h.metadata, h.trailer = call.ctx.end()
	}
	if call.stream != nil {
		held, failure := call.stream.end()
		if failure != nil {
			err = failure
		}
		if call.route.method.streams() {
			call.request = held
		}
	}
	if err != nil {
		h.status, h.refused = statusOf(err), !call.executed
	} else {
		h.hasBody = !call.route.method.ServerStreams
	}
	c := call.conn
	p, refusal := newParcel(&h, "", reply, c.peerLimit)
	if refusal != nil {
		err = refusal
		p, _ = newParcel(&header{status: statusOf(err)}, "", nil, 0) // a bare status always fits
	}
	if p.refers && !call.ctx.lendsReply() {
		p.disown(call.request.Body)
	}
	if call.executed {
		call.ctx.report(err)
	}
	// A refusal must not wait, and is bounded by what its request holds.
	if size := len(call.request.Body); call.ctx == nil {
		c.replies.pin(p, replyCost+size)
	} else if c.replies.take(p, &call.route.replies, call.bookingOf(), false, call.whenReset) && size > replyCost {
		c.replies.pin(p, size)
	}
	p.sender, p.refers = call, false
	p.send(c.transport, call.id, transports.Close)
}

// whenReset is for a last message that has to wait for room.
func (call *serverCall) whenReset() <-chan struct{} {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	if call.onReset = make(chan struct{}); call.reset {
		close(call.onReset)
	}
	return call.onReset
}

// abandon takes the client's reset, under conn.mu.
func (call *serverCall) abandon() {
	if !call.reset && call.onReset != nil {
		close(call.onReset)
	}
	call.reset = true
	call.ctx.abandon()
}

func (call *serverCall) sent(int) {
	c, ctx := call.conn, call.ctx
	if ctx != nil {
		ctx.replied()
		c.remove(call.id)
	}
	if call.cost > 0 {
		c.server.callMemory.Add(-call.cost)
	}
	call.request.release(c.transport)
	*call = serverCall{}
	serverCalls.Put(call)
}
