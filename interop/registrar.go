package interop

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// Registrar lets gRPC's stubs register services with r, usually an [*rpc.Server].
//
// As in gRPC, the options belong to the server. Its interceptors and stats handlers
// see the calls of every service of r, whenever and however that was registered,
// those from verbatim-gen too. They run inside r's own interceptors. Give them
// before the server starts. An option value that is given twice counts once.
//
// For a service from verbatim-gen, a unary interceptor's request is a view, and a
// stream's RecvMsg takes a pointer to one.
func Registrar(r rpc.Registrar, opts ...ServerOption) ServiceRegistrar {
	if len(opts) > 0 {
		r.Register(rpc.Service{Rewrap: func(earlier rpc.Wrapper) rpc.Wrapper { return configureServer(earlier, opts) }})
	}
	return registrar{r}
}

// A ServiceRegistrar takes gRPC's services. It lists them as a [*grpc.Server] does, so gRPC's
// reflection can be registered with it, behind the same interceptors as the rest.
type ServiceRegistrar interface {
	grpc.ServiceRegistrar
	GetServiceInfo() map[string]grpc.ServiceInfo
}

type registrar struct{ to rpc.Registrar }

// GetServiceInfo lists all that the server has now, whichever generator made its stubs.
func (r registrar) GetServiceInfo() map[string]grpc.ServiceInfo {
	server, ok := r.to.(interface{ Methods() []*rpc.Method })
	if !ok {
		return nil
	}
	services := map[string]grpc.ServiceInfo{}
	for _, m := range server.Methods() {
		service, name := splitMethod(m.Name)
		method := grpc.MethodInfo{Name: name, IsClientStream: m.ClientStreams, IsServerStream: m.ServerStreams}
		services[service] = grpc.ServiceInfo{Methods: append(services[service].Methods, method)}
	}
	return services
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	if impl != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(impl).Implements(want) {
			panic(fmt.Sprintf("interop: %T does not implement %v", impl, want))
		}
	}
	service := rpc.Service{Name: desc.ServiceName, Impl: impl}
	add := func(name string, h *stubHandler) {
		h.method.Name, h.service, h.impl, h.cfg, h.keeps = "/"+desc.ServiceName+"/"+name, desc, impl, new(serverConfig), new(atomic.Bool)
		service.Handlers = append(service.Handlers, rpc.NewHandler(rpc.Route{Method: h.method, Dispatcher: h}))
	}
	for _, m := range desc.Methods {
		add(m.MethodName, &stubHandler{method: new(rpc.Method), unary: m.Handler})
	}
	for _, s := range desc.Streams {
		add(s.StreamName, &stubHandler{method: &rpc.Method{ClientStreams: s.ClientStreams, ServerStreams: s.ServerStreams}, stream: s.Handler})
	}
	r.to.Register(service)
}

// configureServer adds opts to those that a server was given earlier.
func configureServer(earlier rpc.Wrapper, opts []ServerOption) *serverConfig {
	c := &serverConfig{inner: earlier}
	if ours, ok := earlier.(*serverConfig); ok {
		c.inner, opts = ours.inner, slices.Concat(ours.options, opts)
	}
	for _, opt := range opts {
		if !slices.Contains(c.options, opt) {
			c.options = append(c.options, opt)
			opt.applyServer(c)
		}
	}
	return c
}

// Wrap returns r with gRPC's interceptors and stats handlers around it.
func (c *serverConfig) Wrap(r rpc.Route) rpc.Route {
	if c.inner != nil {
		r = c.inner.Wrap(r)
	}
	switch plain, isStub := r.Dispatcher.(*stubHandler); {
	case isStub:
		stub := *plain
		stub.cfg, stub.stream = c, c.interceptStream(r.Method, stub.stream)
		r.Dispatcher = &stub
	case r.Dispatcher != nil && (c.unary != nil || c.streams != nil):
		r.Dispatcher = refusal{status.Errorf(codes.Internal, "gRPC's interceptors cannot run around the rpc.Dispatcher of %s; use package rpc's", r.Method.Name)}
	case r.Unary != nil && (c.unary != nil || c.stats != nil):
		r.Unary = c.wrapUnary(r)
	case r.Stream != nil && (c.streams != nil || c.stats != nil):
		r.Stream = c.wrapStream(r)
	}
	return r
}

// A refusal fails every call, rather than let one past an interceptor that may authenticate.
type refusal struct{ err error }

func (refusal) Copies() bool { return true }

func (r refusal) ServeUnary(context.Context, func(rpc.Codec) (any, error), rpc.UnaryInterceptor) (any, rpc.Codec, error) {
	return nil, nil, r.err
}

func (r refusal) ServeStream(context.Context, func(rpc.Codec) rpc.ServerStream, rpc.StreamServerInterceptor) error {
	return r.err
}

func (c *serverConfig) interceptStream(m *rpc.Method, last grpc.StreamHandler) grpc.StreamHandler {
	for _, intercept := range slices.Backward(c.streams) {
		next := last
		last = func(impl any, s grpc.ServerStream) error {
			return intercept(impl, s, &grpc.StreamServerInfo{FullMethod: m.Name, IsClientStream: m.ClientStreams, IsServerStream: m.ServerStreams}, next)
		}
	}
	return last
}

// wrapUnary and wrapStream are for handlers that have no stubs of gRPC's.
func (c *serverConfig) wrapUnary(r rpc.Route) rpc.UnaryNext {
	m, impl, next := r.Method, r.Impl, r.Unary
	return func(ctx context.Context, req any) (reply any, err error) {
		ctx, events := c.stats.beginServer(ctx, m)
		events.received(req, unmeasured)
		err = errPanicked
		defer func() { events.endUnary(reply, nil, err) }()
		if c.unary == nil {
			return next(ctx, req)
		}
		return c.unary(ctx, req, &grpc.UnaryServerInfo{Server: impl, FullMethod: m.Name}, grpc.UnaryHandler(next))
	}
}

func (c *serverConfig) wrapStream(r rpc.Route) rpc.StreamServerNext {
	m, impl := r.Method, r.Impl
	run := c.interceptStream(m, func(_ any, s grpc.ServerStream) error { return r.Stream(s.Context(), viewStream{s, &r}) })
	return func(ctx context.Context, s rpc.ServerStream) (err error) {
		ctx, events := c.stats.beginServer(ctx, m)
		err = errPanicked
		defer func() { events.endStream(err) }()
		return run(impl, &serverStream{reportingStream{viewMessages{s}, events}, ctx, events})
	}
}
