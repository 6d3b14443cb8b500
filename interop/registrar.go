package interop

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Registrar lets gRPC's stubs register services with r, usually an [*rpc.Server].
//
// As in gRPC, the options belong to the server. Its interceptors and stats handlers
// see the calls of every service of r, whenever and however that was registered,
// those from verbatim-gen too. They run inside r's own interceptors.
func Registrar(r rpc.Registrar, opts ...ServerOption) grpc.ServiceRegistrar {
	if len(opts) > 0 {
		core.Decorate(r, func(earlier decorator) decorator { return configureServer(earlier, opts) })
	}
	return registrar{r}
}

type registrar struct{ to rpc.Registrar }

func (r registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	if impl != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(impl).Implements(want) {
			panic(fmt.Sprintf("interop: %T does not implement %v", impl, want))
		}
	}
	service := rpc.Service{Name: desc.ServiceName}
	add := func(name string, h *stubHandler) {
		h.method.Name, h.service, h.impl, h.cfg = "/"+desc.ServiceName+"/"+name, desc, impl, new(serverConfig)
		service.Handlers = append(service.Handlers, core.NewHandler(h.method, h))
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
func configureServer(earlier decorator, opts []ServerOption) *serverConfig {
	if c, ok := earlier.(*serverConfig); ok {
		opts = slices.Concat(c.options, opts)
	}
	c := new(serverConfig)
	for _, opt := range opts {
		if !slices.Contains(c.options, opt) {
			c.options = append(c.options, opt)
			opt.applyServer(c)
		}
	}
	return c
}

// Decorate returns h with gRPC's interceptors and stats handlers around it.
func (c *serverConfig) Decorate(h rpc.Handler) rpc.Handler {
	m, view, unary, stream, foreign := core.Unpack(h)
	switch plain, isStub := foreign.(*stubHandler); {
	case isStub:
		stub := *plain
		stub.cfg, stub.stream = c, c.interceptStream(m, stub.stream)
		return core.NewHandler(m, &stub)
	case unary != nil && (c.unary != nil || c.stats != nil):
		return core.Repack(h, c.decorateUnary(m, core.Impl(h), unary), nil)
	case stream != nil && (c.streams != nil || c.stats != nil):
		return core.Repack(h, nil, c.decorateStream(m, core.Impl(h), view, stream))
	}
	return h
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

// decorateUnary and decorateStream are for verbatim-gen's handlers.
func (c *serverConfig) decorateUnary(m *rpc.Method, impl any, next rpc.UnaryNext) rpc.UnaryNext {
	return func(ctx context.Context, req any) (reply any, err error) {
		ctx, events := c.stats.beginServer(ctx, m)
		events.received(req, unmeasured)
		err = errPanicked
		defer func() { events.endUnary(reply, unmeasured, err) }()
		if c.unary == nil {
			return next(ctx, req)
		}
		return c.unary(ctx, req, &grpc.UnaryServerInfo{Server: impl, FullMethod: m.Name}, grpc.UnaryHandler(next))
	}
}

func (c *serverConfig) decorateStream(m *rpc.Method, impl any, view func(serde.Table) any, next rpc.StreamServerNext) rpc.StreamServerNext {
	run := c.interceptStream(m, func(_ any, s grpc.ServerStream) error { return next(s.Context(), viewStream{s, view}) })
	return func(ctx context.Context, s rpc.ServerStream) (err error) {
		ctx, events := c.stats.beginServer(ctx, m)
		err = errPanicked
		defer func() { events.endStream(err) }()
		return run(impl, &serverStream{reportingStream{viewMessages{s}, events}, ctx, events})
	}
}
