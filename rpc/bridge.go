package rpc

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/serde"
)

func init() { bridge.Core = entryPoints{} }

// entryPoints is what packages interop and otelrpc need of this one beyond its public
// names. Its methods are described where they declare them.
type entryPoints struct{}

func (entryPoints) Target(c Caller) string { return c.configuration().target }

func (entryPoints) ServerName(c Caller) string {
	if config := c.configuration().TLS; config != nil {
		return config.ServerName
	}
	return ""
}

func (entryPoints) InterceptCall(c Caller, m *Method, last UnaryNext) UnaryNext {
	return c.configuration().interceptUnary(m, last)
}

func (entryPoints) InterceptStream(c Caller, m *Method, last StreamClientNext) StreamClientNext {
	return c.configuration().interceptStream(m, last)
}

func (entryPoints) Call(ctx context.Context, c Caller, m *Method, req *bridge.Message, call *bridge.Call, o bridge.CallOptions, lease *Lease) error {
	options := foreignOptions(call, o)
	options.lease = lease
	_, err := c.call(ctx, m, req, options)
	return err
}

func (entryPoints) OpenStream(ctx context.Context, c Caller, m *Method, call *bridge.Call, o bridge.CallOptions) (ClientStream, error) {
	return c.openStream(ctx, m, func(serde.Table) any { return nil }, foreignOptions(call, o))
}

func foreignOptions(call *bridge.Call, o bridge.CallOptions) CallOption {
	return CallOption{header: o.Header, trailer: o.Trailer, waitForReady: o.WaitForReady, foreign: call}
}

// A foreignHandler serves a method whose stubs are gRPC's. Only those stubs can
// decode a request, so it is they who run the server's interceptors.
type foreignHandler = interface {
	// ServeUnary and ServeStream are given nil if there are no interceptors.
	ServeUnary(ctx context.Context, body []byte, around UnaryInterceptor) (serde.Message, error)
	// The stream's Recv returns a []byte.
	ServeStream(ctx context.Context, s ServerStream, around StreamServerInterceptor) error
}

func (entryPoints) NewHandler(m *Method, h foreignHandler) Handler {
	return Handler{method: m, foreign: h}
}

func (entryPoints) Handlers(s *Server) (handlers []Handler, unary UnaryInterceptor, streams StreamServerInterceptor) {
	routes := *s.routes.Load()
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		handlers = append(handlers, routes[name].Handler)
	}
	return handlers, s.aroundUnary, s.aroundStream
}

func (entryPoints) Handler(s *Server, name string) Handler { return (*s.routes.Load())[name].Handler }

// A decorator puts gRPC's interceptors around a handler.
type decorator = interface{ Decorate(Handler) Handler }

// Decorate goes through Register, to reach the server behind any Registrar.
func (entryPoints) Decorate(r Registrar, amend func(earlier decorator) decorator) {
	r.Register(Service{Handlers: []Handler{{amend: amend}}})
}

func (entryPoints) Repack(h Handler, unary UnaryNext, stream StreamServerNext) Handler {
	h.boxed, h.stream = unary, stream
	if unary != nil {
		h.unary = func(ctx context.Context, t serde.Table) (serde.Message, error) {
			return unboxMessage(unary(ctx, h.view(t)))
		}
	}
	return h
}

func (entryPoints) Impl(h Handler) any { return h.impl }

func (entryPoints) Unpack(h Handler) (m *Method, view func(serde.Table) any, unary UnaryNext, stream StreamServerNext, foreign any) {
	return h.method, h.view, h.boxed, h.stream, h.foreign
}

func (entryPoints) Safeguards(s *Server) bridge.Safeguards {
	c := &s.cfg
	return bridge.Safeguards{
		TLS: c.TLS, MaxMessage: c.Limits.MaxMessage, MaxMetadata: c.limits.MaxMetadata, MaxCalls: c.maxCalls, MaxConns: c.maxConns,
		Full:             c.fullError(),
		HandshakeTimeout: c.HandshakeTimeout,
	}
}

func (entryPoints) Check(s *Server) error { return s.check() }

func (entryPoints) Logger(s *Server) *slog.Logger { return s.logger() }

func (entryPoints) NeverBorrow() ServerOption {
	return serverOption(func(c *serverConfig) { c.borrow = false })
}

func (entryPoints) InterceptClient(build func(addresses func() []string) (UnaryInterceptor, StreamClientInterceptor)) DialOption {
	return dialOption(func(c *dialConfig) {
		unary, streams := build(c.addresses)
		c.unary, c.streams = append(c.unary, unary), append(c.streams, streams)
	})
}

func (entryPoints) InterceptServer(unary UnaryInterceptor, streams StreamServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.unary, c.streams = append(c.unary, unary), append(c.streams, streams) })
}

// A carrier takes the calls of generated clients over gRPC.
type carrier = interface {
	Call(ctx context.Context, m *Method, req serde.Message, o bridge.CallOptions) (serde.Table, error)
	OpenStream(ctx context.Context, m *Method, view func(serde.Table) any, o bridge.CallOptions) (ClientStream, error)
}

func (entryPoints) NewCaller(via carrier, opts []DialOption) Caller {
	return &carriedCaller{via, configureDial("", opts)}
}

type carriedCaller struct {
	via carrier
	cfg *dialConfig
}

var errCarriedTwice = errorf(codes.Internal, "interop.ClientConn was given an interop.Caller; give gRPC's stubs the gRPC connection itself")

func (c *carriedCaller) configuration() *dialConfig { return c.cfg }

func (c *carriedCaller) call(ctx context.Context, m *Method, req serde.Message, o CallOption) (serde.Table, error) {
	if o.foreign != nil {
		return serde.Table{}, errCarriedTwice
	}
	return c.via.Call(ctx, m, req, o.forGRPC())
}

func (c *carriedCaller) openStream(ctx context.Context, m *Method, view func(serde.Table) any, o CallOption) (ClientStream, error) {
	if o.foreign != nil {
		return nil, errCarriedTwice
	}
	return c.via.OpenStream(ctx, m, view, o.forGRPC())
}

func (o CallOption) forGRPC() bridge.CallOptions {
	return bridge.CallOptions{Header: o.header, Trailer: o.trailer, WaitForReady: o.waitForReady, Into: o.into}
}
