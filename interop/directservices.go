package interop

import (
	"context"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// directServices are those that a gRPC server has and its rpc.Server lacks. Their calls must pass
// the rpc.Server's interceptors too, since those may authorise.
type directServices struct {
	server   *rpc.Server
	settings *rpc.Settings
}

// options returns gRPC's interceptors that see to that. They go after the user's own.
func (d directServices) options(hosted map[string]bool) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			method, ok := grpc.Method(ctx) // info has only what the stub takes its name to be
			if !ok {
				method = info.FullMethod
			}
			if hosted[method] {
				return next(ctx, req)
			}
			return d.serveUnary(ctx, &rpc.Method{Name: method}, req, info, next)
		}),
		grpc.ChainStreamInterceptor(func(impl any, s grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if hosted[info.FullMethod] {
				return next(impl, s)
			}
			m := &rpc.Method{Name: info.FullMethod, ClientStreams: info.IsClientStream, ServerStreams: info.IsServerStream}
			return d.serveStream(m, impl, s, next)
		}),
	}
}

// begin returns the context for a call, and plain with the options of the server's registrars.
func (d directServices) begin(ctx context.Context, plain *stubHandler) (context.Context, *stubHandler, error) {
	ctx, call, err := (&hostedMethod{method: plain.method}).begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	call.atEnd = call.Replied
	plain.cfg = new(serverConfig)
	stub, err := stubOf(d.server.Wrap(rpc.Route{Method: plain.method, Dispatcher: plain, Impl: plain.impl}))
	if err == nil && stub == nil {
		err = errNotOverHTTP2(plain.method)
	}
	return ctx, stub, err
}

func (d directServices) serveUnary(ctx context.Context, m *rpc.Method, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	defer recoverCall(d.settings.Logger, m.Name, &err)
	// gRPC has decoded the request already.
	rest := func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		if intercept == nil {
			return next(ctx, req)
		}
		return intercept(ctx, req, info, next)
	}
	ctx, stub, err := d.begin(ctx, &stubHandler{method: m, impl: info.Server, unary: rest})
	if err != nil {
		return nil, err
	}
	ctx, events := stub.cfg.stats.beginServer(ctx, m)
	events.received(req, unmeasured)
	err = errPanicked
	defer func() { events.endUnary(reply, nil, err) }()
	return stub.serveUnary(ctx, info.Server, nil, nil, d.settings.Unary)
}

func (d directServices) serveStream(m *rpc.Method, impl any, s grpc.ServerStream, next grpc.StreamHandler) (err error) {
	defer recoverCall(d.settings.Logger, m.Name, &err)
	ctx, stub, err := d.begin(s.Context(), &stubHandler{method: m, impl: impl, stream: next})
	if err != nil {
		return err
	}
	ctx, events := stub.cfg.stats.beginServer(ctx, m)
	err = errPanicked
	defer func() { events.endStream(err) }()
	return stub.serveStream(ctx, impl, reportingStream{s, events}, events, d.settings.Streams)
}
