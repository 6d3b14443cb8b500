package interop

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A stubHandler serves one method through gRPC's stubs.
type stubHandler struct {
	method  *rpc.Method
	service *grpc.ServiceDesc
	impl    any
	cfg     *serverConfig
	// keeps says that the latest request kept its bytes, as a FlatBuffer does.
	keeps *atomic.Bool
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

// Copies, ServeUnary and ServeStream implement rpc.Dispatcher.
func (h *stubHandler) Copies() bool { return !h.keeps.Load() }

func (h *stubHandler) begin(ctx context.Context) (context.Context, *stubCall) {
	c := &stubCall{handler: h, messages: newStubCodec(h.codec(ctx)), ctx: ctx}
	ctx, c.events = h.cfg.stats.beginServer(ctx, h.method)
	return ctx, c
}

func (h *stubHandler) ServeUnary(ctx context.Context, decode func(rpc.Codec) (any, error), around rpc.UnaryInterceptor) (reply any, _ rpc.Codec, err error) {
	ctx, c := h.begin(ctx)
	err = errPanicked
	defer func() { c.events.endUnary(reply, &c.sentSize, err) }()
	reply, err = h.serveUnary(ctx, h.impl, func(req any) error {
		c.target = req
		_, err := decode(c)
		if err == nil {
			c.events.received(req, c.receivedSize)
		}
		return err
	}, nil, around)
	return reply, c, err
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

func (h *stubHandler) ServeStream(ctx context.Context, open func(rpc.Codec) rpc.ServerStream, around rpc.StreamServerInterceptor) (err error) {
	ctx, c := h.begin(ctx)
	c.stream = open(c)
	err = errPanicked
	defer func() { c.events.endStream(err) }()
	err = h.serveStream(ctx, h.impl, c, c.events, around)
	if err == nil && !h.method.ServerStreams && !c.replied {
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

// A stubCall is the rpc.Codec and the messageStream of a stub's call on one of Verbatim's transports.
type stubCall struct {
	handler  *stubHandler
	messages stubCodec
	events   *statsCall
	ctx      context.Context
	stream   rpc.ServerStream
	// target is what the next request is decoded into.
	target any
	// These are of the latest request and the latest reply.
	receivedSize, sentSize int
	replied                bool
}

func (c *stubCall) Copies() bool { return c.handler.Copies() }

func (c *stubCall) Decode(in *rpc.Input) (any, error) {
	h := c.handler
	if keeps := !c.messages.copies(c.target); h.keeps.Load() != keeps {
		h.keeps.Store(keeps)
	}
	size := len(in.Bytes())
	if err := c.messages.decode(in, c.target); err != nil {
		return nil, status.Errorf(codes.Internal, "the request of %s is malformed: %v", h.method.Name, err)
	}
	c.receivedSize = size
	return nil, nil
}

func (c *stubCall) Encode(out rpc.Output, reply any) error {
	if m := c.handler.method; c.replied && !m.ServerStreams {
		return status.Errorf(codes.Internal, "the handler of %s sent several replies, and may send one", m.Name)
	}
	err := c.messages.encode(out, reply)
	c.sentSize = out.Len()
	return err
}

func (c *stubCall) RecvMsg(m any) error {
	c.target = m
	_, err := c.stream.Recv()
	c.target = nil
	if err == nil {
		c.events.received(m, c.receivedSize)
	}
	return err
}

func (c *stubCall) SendMsg(m any) error {
	if err := c.stream.Send(m); err != nil {
		return err
	}
	if !c.handler.method.ServerStreams {
		// The only reply leaves with the status, and its header at once, as in gRPC.
		_ = rpc.SendHeader(c.ctx, nil) // it fails if the header has gone, or the call has ended
	}
	c.replied = true
	c.events.sent(m, c.sentSize)
	return nil
}
