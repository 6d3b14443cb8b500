package interop

import (
	"context"
	"log/slog"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// core is the part of package rpc that only this one sees.
var core = bridge.Core.(interface {
	// Target returns the target that c was made with.
	Target(c rpc.Caller) string
	// ServerName returns that of c's TLS configuration, if the user set one.
	ServerName(c rpc.Caller) string
	// InterceptCall and InterceptStream wrap last in c's interceptors.
	InterceptCall(c rpc.Caller, m *rpc.Method, last rpc.UnaryNext) rpc.UnaryNext
	InterceptStream(c rpc.Caller, m *rpc.Method, last rpc.StreamClientNext) rpc.StreamClientNext
	// Call and OpenStream run no interceptors, and leave each reply in call.Reply.
	// The stream's Send takes a *bridge.Message. With a lease, the reply is borrowed.
	Call(ctx context.Context, c rpc.Caller, m *rpc.Method, req *bridge.Message, call *bridge.Call, o bridge.CallOptions, lease *rpc.Lease) error
	OpenStream(ctx context.Context, c rpc.Caller, m *rpc.Method, call *bridge.Call, o bridge.CallOptions) (rpc.ClientStream, error)

	// NewHandler makes a handler that decodes its own requests.
	NewHandler(m *rpc.Method, h foreignHandler) rpc.Handler
	// Handlers returns what s serves, and its interceptors, or nil for none.
	Handlers(s *rpc.Server) ([]rpc.Handler, rpc.UnaryInterceptor, rpc.StreamServerInterceptor)
	// Handler returns the one of that name as s runs it now.
	Handler(s *rpc.Server, name string) rpc.Handler
	// Decorate has every handler of r's server, now and later, pass through what amend
	// makes of the server's earlier decorator, which may be nil.
	Decorate(r rpc.Registrar, amend func(earlier decorator) decorator)
	// Repack replaces the function of a handler from verbatim-gen with the one that is not nil.
	Repack(h rpc.Handler, unary rpc.UnaryNext, stream rpc.StreamServerNext) rpc.Handler
	// Impl returns that of a registered handler's Service.
	Impl(h rpc.Handler) any
	// Unpack has what was given to NewHandler, or else view and one of unary and stream.
	Unpack(h rpc.Handler) (m *rpc.Method, view func(serde.Table) any, unary rpc.UnaryNext, stream rpc.StreamServerNext, foreign any)
	// Safeguards returns the TLS configuration and the limits of s.
	Safeguards(s *rpc.Server) bridge.Safeguards
	// Check finds the mistakes in the options of s, as Serve would.
	Check(s *rpc.Server) error
	// Logger returns where s reports panics.
	Logger(s *rpc.Server) *slog.Logger
	// NeverBorrow undoes rpc.BorrowRequests.
	NeverBorrow() rpc.ServerOption

	// NewCaller makes a caller that runs the interceptors among opts, and then via.
	NewCaller(via carrier, opts []rpc.DialOption) rpc.Caller
})

// These are aliases, so that they are the same types as package rpc's.
type (
	foreignHandler = interface {
		ServeUnary(ctx context.Context, body []byte, around rpc.UnaryInterceptor) (serde.Message, error)
		ServeStream(ctx context.Context, s rpc.ServerStream, around rpc.StreamServerInterceptor) error
	}
	decorator = interface{ Decorate(rpc.Handler) rpc.Handler }
	carrier   = interface {
		Call(ctx context.Context, m *rpc.Method, req serde.Message, o bridge.CallOptions) (serde.Table, error)
		OpenStream(ctx context.Context, m *rpc.Method, view func(serde.Table) any, o bridge.CallOptions) (rpc.ClientStream, error)
	}
)
