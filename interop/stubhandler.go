package interop

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A stubHandler serves one method through gRPC's stubs.
type stubHandler struct {
	method  *rpc.Method
	service *grpc.ServiceDesc
	impl    any
	cfg     *serverConfig
	// A unary method has unary, which is to be given gRPC's interceptors. Others have
	// stream, which has them around it.
	unary  grpc.MethodHandler
	stream grpc.StreamHandler
}

// codec returns what a call's messages are encoded with.
func (h *stubHandler) codec(ctx context.Context) encoding.CodecV2 {
	if h.cfg.codec != nil {
		return h.cfg.codec
	}
	return requestedCodec(ctx)
}

func (h *stubHandler) ServeUnary(ctx context.Context, body []byte, around rpc.UnaryInterceptor) (_ serde.Message, err error) {
	codec := h.codec(ctx)
	ctx, events := h.cfg.stats.beginServer(ctx, h.method)
	var reply any
	var size int
	err = errPanicked
	defer func() { events.endUnary(reply, size, err) }()
	reply, err = h.serveUnary(ctx, h.impl, func(req any) error { return h.decodeRequest(ctx, codec, body, req, events) }, nil, around)
	if err != nil {
		return nil, err
	}
	var encoded *bridge.Message
	encoded, size, err = encodeNow(codec, reply) // here, the server recovers from a codec's panic
	if err != nil {
		return nil, err
	}
	return encoded, nil
}

// serveUnary runs outer, then around, then the registrar's interceptors.
func (h *stubHandler) serveUnary(ctx context.Context, impl any, decode func(any) error, outer grpc.UnaryServerInterceptor, around rpc.UnaryInterceptor) (any, error) {
	return h.unary(impl, ctx, decode, chainUnaryServer(outer, asGRPC(h.method, around), h.cfg.unary))
}

func asGRPC(m *rpc.Method, around rpc.UnaryInterceptor) grpc.UnaryServerInterceptor {
	if around == nil {
		return nil
	}
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return around(ctx, m, req, rpc.UnaryNext(handler))
	}
}

func (h *stubHandler) decodeRequest(ctx context.Context, codec encoding.CodecV2, body []byte, req any, events *statsCall) error {
	var err error
	if keepsBody(codec, req) {
		err = decodeInPlace(body, req)
	} else {
		err = decodeBorrowed(codec, body, req, rpc.Retain(ctx))
	}
	if err != nil {
		return status.Errorf(codes.Internal, "the request of %s is malformed: %v", h.method.Name, err)
	}
	events.received(req, len(body))
	return nil
}

func (h *stubHandler) ServeStream(ctx context.Context, raw rpc.ServerStream, around rpc.StreamServerInterceptor) (err error) {
	s := &stubMessages{ctx: ctx, raw: raw, handler: h, codec: h.codec(ctx)}
	ctx, s.events = h.cfg.stats.beginServer(ctx, h.method)
	err = errPanicked
	defer func() { s.events.endStream(err) }()
	err = h.serveStream(ctx, h.impl, s, s.events, around)
	switch failure := s.failure.Load(); {
	case failure != nil:
		return *failure
	case err == nil && !h.method.ServerStreams && !s.replied:
		return status.Errorf(codes.Internal, "the handler of %s returned without a reply; call SendAndClose", h.method.Name)
	}
	return err
}

// serveStream runs around, and then the stub with the registrar's interceptors.
func (h *stubHandler) serveStream(ctx context.Context, impl any, messages messageStream, events *statsCall, around rpc.StreamServerInterceptor) error {
	if around == nil {
		return h.stream(impl, &serverStream{messages, ctx, events})
	}
	below := &untypedStream{messages: messages}
	return around(ctx, h.method, below, func(ctx context.Context, intercepted rpc.ServerStream) error {
		return h.stream(impl, &serverStream{interceptedStream{intercepted, below}, ctx, events})
	})
}

// stubMessages is the messageStream of a stub's call on one of Verbatim's transports.
type stubMessages struct {
	ctx     context.Context
	raw     rpc.ServerStream
	handler *stubHandler
	codec   encoding.CodecV2
	events  *statsCall
	replied bool
	// failure is why a message was lost. It ends the call, whatever the handler returns.
	failure atomic.Pointer[error]
}

func (s *stubMessages) RecvMsg(m any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	body, err := s.raw.Recv()
	if err != nil {
		return err
	}
	return s.fail(s.handler.decodeRequest(s.ctx, s.codec, body.([]byte), m, s.events))
}

func (s *stubMessages) SendMsg(m any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	method := s.handler.method
	if s.replied && !method.ServerStreams {
		return s.fail(status.Errorf(codes.Internal, "the handler of %s sent several replies, and may send one", method.Name))
	}
	var size int
	var err error
	if method.ServerStreams {
		err = s.raw.Send(foreign(s.codec, m, serde.MaxSize, &size))
	} else {
		size, err = s.sendOnly(m)
	}
	if err == nil {
		s.replied = true
		s.events.sent(m, size)
	}
	return err
}

// sendOnly sends the header at once, as gRPC does. The reply leaves with the status.
func (s *stubMessages) sendOnly(m any) (size int, err error) {
	reply, size, err := encodeNow(s.codec, m)
	if err != nil {
		return 0, s.fail(err)
	}
	_ = rpc.SendHeader(s.ctx, nil) // it fails if the header has gone, or the call has ended
	return size, s.raw.Send(reply)
}

func (s *stubMessages) fail(err error) error {
	if err != nil {
		s.failure.CompareAndSwap(nil, new(err))
	}
	return err
}
