package interop

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A hostedMethod is one of an rpc.Server's methods as a gRPC server runs it. It looks its
// handler up for each call, since a Registrar may add interceptors at any time.
type hostedMethod struct {
	server   *rpc.Server
	settings *rpc.Settings
	method   *rpc.Method
	codec    *serverCodec
	// givenImpl says that gRPC was given the implementation of this method's service.
	givenImpl bool
	// maxRequest is the limit on a request's size, and lastRequest the size of a stream's latest.
	maxRequest  int
	lastRequest atomic.Int64
	// lastReply is the size of the latest reply, or 0 if that was small.
	lastReply atomic.Int64
}

// route returns the method's route as it is now. stub is nil unless that has gRPC's stubs.
func (h *hostedMethod) route() (r rpc.Route, stub *stubHandler, err error) {
	r, _ = h.server.Route(h.method.Name)
	stub, err = stubOf(r)
	return r, stub, err
}

func stubOf(r rpc.Route) (*stubHandler, error) {
	stub, _ := r.Dispatcher.(*stubHandler)
	if r.Dispatcher != nil && stub == nil {
		return nil, errNotOverHTTP2(r.Method)
	}
	return stub, nil
}

func errNotOverHTTP2(m *rpc.Method) error {
	return status.Errorf(codes.Unimplemented, "%s has an rpc.Dispatcher of its own, and is not served over HTTP/2", m.Name)
}

func (h *hostedMethod) serveUnary(impl any, ctx context.Context, read func(any) error, outer grpc.UnaryServerInterceptor) (reply any, err error) { //nolint:revive // the signature is gRPC's
	ctx, call, err := h.begin(ctx)
	if err != nil {
		return nil, err
	}
	// inUse says that the reply is read after this function has returned.
	inUse := false
	defer func() {
		if !inUse {
			call.Replied()
		}
	}()
	defer recoverCall(h.settings.Logger, h.method.Name, &err)
	decode := func(req any) error {
		if err := call.receive(read, req); err != nil {
			return err
		}
		return call.awaitReplyRoom()
	}
	switch r, stub, refused := h.route(); {
	case refused != nil:
		err = refused
	case stub != nil:
		reply, err = h.runStub(ctx, stub, impl, decode, outer)
	default:
		reply, err = h.runRoute(ctx, &r, impl, decode, outer)
	}
	if err != nil {
		return nil, err
	}
	if !h.codec.used.Load() {
		h.lastReply.Store(0) // it is not counted
		return prepare(ctx, reply)
	}
	data, isEncoded := reply.(encoded)
	switch {
	case isFlat(reply) && call.Lends(reply):
		inUse = true
		flat, err := lendFlat(reply, call.Replied)
		if err != nil {
			return nil, status.Errorf(codes.Internal, "encode the message: %v", err)
		}
		data = encoded(flat)
	case !isEncoded:
		// gRPC gives it to the codec next, which copies it. Its memory is in use until then.
		inUse = true
		withdraw := h.codec.announce(reply, call)
		call.atEnd = func() { withdraw(); call.Replied() }
		return reply, nil
	}
	held, err := call.hold(mem.BufferSlice(data))
	return encoded(held), err
}

func (h *hostedMethod) runRoute(ctx context.Context, r *rpc.Route, impl any, decode func(any) error, outer grpc.UnaryServerInterceptor) (reply any, err error) {
	req, err := recvView(decode, r)
	if err != nil {
		return nil, err
	}
	next := r.Unary
	if chain := chainUnaryServer(outer, asGRPC(h.method, h.settings.Unary)); chain != nil {
		reply, err = chain(ctx, req, &grpc.UnaryServerInfo{Server: impl, FullMethod: h.method.Name}, grpc.UnaryHandler(next))
	} else {
		reply, err = next(ctx, req)
	}
	if err != nil {
		return nil, err
	}
	return outgoing(h.method, r.Codec, reply)
}

func (h *hostedMethod) runStub(ctx context.Context, stub *stubHandler, impl any, decode func(any) error, outer grpc.UnaryServerInterceptor) (_ any, err error) {
	codec := stub.codec(ctx)
	ctx, events := stub.cfg.stats.beginServer(ctx, h.method)
	var reply any
	err = errPanicked
	defer func() { events.endUnary(reply, nil, err) }()
	reply, err = stub.serveUnary(ctx, h.impl(stub, impl), func(req any) error {
		err := h.codec.choose(codec, req, decode)
		if err == nil {
			events.received(req, unmeasured)
		}
		return err
	}, outer, h.settings.Unary)
	if err != nil || reply == nil || isOwn(codec) || !h.codec.used.Load() {
		return reply, err
	}
	data, err := marshalCopy(codec, reply)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encode the message: %v", err)
	}
	return encoded(data), nil
}

func (h *hostedMethod) impl(stub *stubHandler, given any) any {
	if h.givenImpl {
		return given
	}
	return stub.impl
}

func (h *hostedMethod) serveStream(impl any, s grpc.ServerStream) (err error) {
	ctx, call, err := h.begin(s.Context())
	if err != nil {
		return err
	}
	defer call.Replied()
	defer recoverCall(h.settings.Logger, h.method.Name, &err)
	r, stub, err := h.route()
	switch messages := (hostedStream{s, call}); {
	case err != nil:
		return err
	case stub != nil:
		return h.runStubStream(ctx, stub, impl, messages)
	case h.settings.Streams != nil:
		return h.settings.Streams(ctx, h.method, viewStream{messages, &r}, r.Stream)
	default:
		return r.Stream(ctx, viewStream{messages, &r})
	}
}

func (h *hostedMethod) runStubStream(ctx context.Context, stub *stubHandler, impl any, s messageStream) (err error) {
	ctx, events := stub.cfg.stats.beginServer(ctx, h.method)
	err = errPanicked
	defer func() { events.endStream(err) }()
	return stub.serveStream(ctx, h.impl(stub, impl), reportingStream{codecStream{s, h.codec, stub.codec(ctx)}, events}, events, h.settings.Streams)
}

// recoverCall keeps the promise that a handler's panic fails only its call. gRPC would
// let it end the process.
func recoverCall(logger *slog.Logger, method string, err *error) {
	if v := recover(); v != nil {
		logger.Error("rpc: a handler panicked", "method", method, "panic", v, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", method)
	}
}
