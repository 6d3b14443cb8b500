package interop

import (
	"context"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// An exposed is one of an rpc.Server's methods as a gRPC server runs it. It looks its
// handler up for each call, since a Registrar may add interceptors at any time.
type exposed struct {
	server       *rpc.Server
	method       *rpc.Method
	aroundUnary  rpc.UnaryInterceptor
	aroundStream rpc.StreamServerInterceptor
	codec        *serverCodec
	// givenImpl says that gRPC was given the implementation of this method's service.
	givenImpl bool
}

func (h *exposed) serveUnary(impl any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (reply any, err error) { //nolint:revive // the signature is gRPC's
	ctx, call := host(ctx, h.method)
	lent := false
	defer func() {
		if !lent {
			call.release()
		}
	}()
	defer recoverCall(h.server, h.method.Name, &err)
	_, view, unary, _, foreign := core.Unpack(core.Handler(h.server, h.method.Name))
	if stub, ok := foreign.(*stubHandler); ok {
		reply, err = h.runStub(ctx, stub, impl, decode, outer)
	} else if reply, err = recvView(decode, view); err == nil {
		reply, err = h.runSchema(ctx, impl, reply, unary, outer)
	}
	switch {
	case err != nil:
		return nil, err
	case !h.codec.used.Load():
		return prepare(ctx, reply)
	case !call.awaited():
		return reply, nil // gRPC gives it to Codec next, which copies it
	}
	var data mem.BufferSlice
	if isFlat(reply) {
		data, err = lendFlat(reply, call.release)
		lent = true
	} else {
		data, err = Codec{}.Marshal(reply)
	}
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encode the message: %v", err)
	}
	return encoded(data), nil
}

func (h *exposed) runSchema(ctx context.Context, impl, req any, next rpc.UnaryNext, outer grpc.UnaryServerInterceptor) (reply any, err error) {
	if chain := chainUnaryServer(outer, asGRPC(h.method, h.aroundUnary)); chain != nil {
		reply, err = chain(ctx, req, &grpc.UnaryServerInfo{Server: impl, FullMethod: h.method.Name}, grpc.UnaryHandler(next))
	} else {
		reply, err = next(ctx, req)
	}
	if err != nil {
		return nil, err
	}
	return schemaMessage(reply)
}

func (h *exposed) runStub(ctx context.Context, stub *stubHandler, impl any, decode func(any) error, outer grpc.UnaryServerInterceptor) (_ any, err error) {
	codec := stub.codec(ctx)
	ctx, events := stub.cfg.stats.beginServer(ctx, h.method)
	var reply any
	err = errPanicked
	defer func() { events.endUnary(reply, unmeasured, err) }()
	reply, err = stub.serveUnary(ctx, h.impl(stub, impl), func(req any) error {
		err := h.codec.choose(codec, req, decode)
		if err == nil {
			events.received(req, unmeasured)
		}
		return err
	}, outer, h.aroundUnary)
	if err != nil || reply == nil || isOwn(codec) || !h.codec.used.Load() {
		return reply, err
	}
	data, err := marshalCopy(codec, reply)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encode the message: %v", err)
	}
	return encoded(data), nil
}

func (h *exposed) impl(stub *stubHandler, given any) any {
	if h.givenImpl {
		return given
	}
	return stub.impl
}

func (h *exposed) serveStream(impl any, s grpc.ServerStream) (err error) {
	ctx, call := host(s.Context(), h.method)
	defer call.release()
	defer recoverCall(h.server, h.method.Name, &err)
	_, view, _, stream, foreign := core.Unpack(core.Handler(h.server, h.method.Name))
	switch stub, isStub := foreign.(*stubHandler); {
	case isStub:
		return h.runStubStream(ctx, stub, impl, s)
	case h.aroundStream != nil:
		return h.aroundStream(ctx, h.method, viewStream{s, view}, stream)
	}
	return stream(ctx, viewStream{s, view})
}

func (h *exposed) runStubStream(ctx context.Context, stub *stubHandler, impl any, s grpc.ServerStream) (err error) {
	ctx, events := stub.cfg.stats.beginServer(ctx, h.method)
	err = errPanicked
	defer func() { events.endStream(err) }()
	return stub.serveStream(ctx, h.impl(stub, impl), reportingStream{codecStream{s, h.codec, stub.codec(ctx)}, events}, events, h.aroundStream)
}

// recoverCall keeps the promise that a handler's panic fails only its call. gRPC would
// let it end the process.
func recoverCall(s *rpc.Server, method string, err *error) {
	if v := recover(); v != nil {
		core.Logger(s).Error("rpc: a handler panicked", "method", method, "panic", v, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", method)
	}
}
