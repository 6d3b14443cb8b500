package interop

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Registrar lets gRPC's stubs register services with r, usually an [*rpc.Server].
// A call passes r's own interceptors, then the stats handlers, then gRPC's
// interceptors. Those of opts apply only to services that are registered here.
func Registrar(r rpc.Registrar, opts ...ServerOption) grpc.ServiceRegistrar {
	var cfg serverConfig
	for _, opt := range opts {
		opt.applyServer(&cfg)
	}
	for _, h := range slices.Backward(cfg.stats) {
		cfg.unary, cfg.streams = slices.Insert(cfg.unary, 0, h.unaryServer), slices.Insert(cfg.streams, 0, h.streamServer)
	}
	return &registrar{r, chainUnaryServer(cfg.unary...), cfg.streams}
}

type registrar struct {
	to      rpc.Registrar
	unary   grpc.UnaryServerInterceptor
	streams []grpc.StreamServerInterceptor
}

func (r *registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	if impl != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(impl).Implements(want) {
			panic(fmt.Sprintf("interop: %T does not implement %v", impl, want))
		}
	}
	service := rpc.Service{Name: desc.ServiceName}
	add := func(name string, h *stubHandler) {
		h.method.Name, h.impl = "/"+desc.ServiceName+"/"+name, impl
		service.Handlers = append(service.Handlers, core.NewHandler(&h.method, h))
	}
	for _, m := range desc.Methods {
		add(m.MethodName, &stubHandler{unary: m.Handler, intercept: r.unary})
	}
	for _, s := range desc.Streams {
		h := &stubHandler{method: rpc.Method{ClientStreams: s.ClientStreams, ServerStreams: s.ServerStreams}, stream: s.Handler}
		add(s.StreamName, h)
		info := &grpc.StreamServerInfo{FullMethod: h.method.Name, IsClientStream: s.ClientStreams, IsServerStream: s.ServerStreams}
		for _, intercept := range slices.Backward(r.streams) {
			next := h.stream
			h.stream = func(impl any, s grpc.ServerStream) error { return intercept(impl, s, info, next) }
		}
	}
	r.to.Register(service)
}

// A stubHandler serves one method through gRPC's stubs.
type stubHandler struct {
	method rpc.Method
	impl   any
	// A unary method has unary, which is to be given intercept. Others have stream,
	// which has the registrar's interceptors around it.
	unary     grpc.MethodHandler
	intercept grpc.UnaryServerInterceptor
	stream    grpc.StreamHandler
}

func (h *stubHandler) ServeUnary(ctx context.Context, body []byte, around rpc.UnaryInterceptor) (serde.Message, error) {
	reply, err := h.serveUnary(h.context(ctx), func(req any) error { return h.decodeRequest(body, req) }, nil, around)
	if err != nil {
		return nil, err
	}
	return encodeNow(reply, false) // here, the server recovers from a codec's panic
}

// serveUnary runs outer, then around, then the registrar's interceptors.
func (h *stubHandler) serveUnary(ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor, around rpc.UnaryInterceptor) (any, error) {
	return h.unary(h.impl, ctx, decode, chainUnaryServer(outer, asGRPC(&h.method, around), h.intercept))
}

func asGRPC(m *rpc.Method, around rpc.UnaryInterceptor) grpc.UnaryServerInterceptor {
	if around == nil {
		return nil
	}
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return around(ctx, m, req, rpc.UnaryNext(handler))
	}
}

func (h *stubHandler) decodeRequest(body []byte, req any) error {
	if err := decode(body, req); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request of %s is malformed: %v", h.method.Name, err)
	}
	return nil
}

// context adds what the functions of package grpc expect of a handler's context.
func (h *stubHandler) context(ctx context.Context) context.Context {
	// Many interceptors take the lack of any metadata for an error.
	if _, ok := metadata.FromIncomingContext(ctx); !ok {
		ctx = metadata.NewIncomingContext(ctx, metadata.MD{})
	}
	return grpc.NewContextWithServerTransportStream(ctx, &callMetadata{ctx, h.method.Name})
}

// callMetadata makes grpc.SetHeader and its like work.
type callMetadata struct {
	ctx    context.Context
	method string
}

func (c *callMetadata) Method() string                  { return c.method }
func (c *callMetadata) SetHeader(md metadata.MD) error  { return rpc.SetHeader(c.ctx, md) }
func (c *callMetadata) SendHeader(md metadata.MD) error { return rpc.SendHeader(c.ctx, md) }
func (c *callMetadata) SetTrailer(md metadata.MD) error { return rpc.SetTrailer(c.ctx, md) }
