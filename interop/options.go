package interop

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"
)

// gRPC's own dial and server options are opaque, so these stand in for them.
type (
	// A ClientOption configures [ClientConn].
	ClientOption interface{ applyClient(*clientConfig) }
	// A ServerOption configures [Registrar].
	ServerOption interface{ applyServer(*serverConfig) }
	// An Option configures either.
	Option interface {
		ClientOption
		ServerOption
	}
)

type clientConfig struct {
	unary    []grpc.UnaryClientInterceptor
	streams  []grpc.StreamClientInterceptor
	stats    []statsHandler
	defaults []grpc.CallOption
}

type serverConfig struct {
	unary   []grpc.UnaryServerInterceptor
	streams []grpc.StreamServerInterceptor
	stats   []statsHandler
}

type (
	clientOption func(*clientConfig)
	serverOption func(*serverConfig)
)

func (f clientOption) applyClient(c *clientConfig) { f(c) }
func (f serverOption) applyServer(c *serverConfig) { f(c) }
func (h statsHandler) applyClient(c *clientConfig) { c.stats = append(c.stats, h) }
func (h statsHandler) applyServer(c *serverConfig) { c.stats = append(c.stats, h) }

// UnaryClientInterceptors stands in for [grpc.WithChainUnaryInterceptor]. The
// *grpc.ClientConn that they are given knows the target, and makes no calls.
func UnaryClientInterceptors(interceptors ...grpc.UnaryClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.unary = append(c.unary, interceptors...) })
}

// StreamClientInterceptors stands in for [grpc.WithChainStreamInterceptor].
func StreamClientInterceptors(interceptors ...grpc.StreamClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.streams = append(c.streams, interceptors...) })
}

// DefaultCallOptions stands in for [grpc.WithDefaultCallOptions] and, given
// [grpc.PerRPCCredentials], for [grpc.WithPerRPCCredentials].
func DefaultCallOptions(opts ...grpc.CallOption) ClientOption {
	return clientOption(func(c *clientConfig) { c.defaults = append(c.defaults, opts...) })
}

// UnaryServerInterceptors stands in for [grpc.ChainUnaryInterceptor].
func UnaryServerInterceptors(interceptors ...grpc.UnaryServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.unary = append(c.unary, interceptors...) })
}

// StreamServerInterceptors stands in for [grpc.ChainStreamInterceptor].
func StreamServerInterceptors(interceptors ...grpc.StreamServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.streams = append(c.streams, interceptors...) })
}

// StatsHandler stands in for [grpc.WithStatsHandler] and [grpc.StatsHandler], and
// so keeps otelgrpc working. The handler hears of calls, their requests' headers
// and their messages, and not of connections.
func StatsHandler(h stats.Handler) Option { return statsHandler{h} }

// chainUnaryServer makes one interceptor of those that are not nil, the first one
// outermost, or nil of none.
func chainUnaryServer(interceptors ...grpc.UnaryServerInterceptor) (chain grpc.UnaryServerInterceptor) {
	for _, outer := range slices.Backward(interceptors) {
		switch inner := chain; {
		case outer == nil:
		case inner == nil:
			chain = outer
		default:
			chain = func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				return outer(ctx, req, info, func(ctx context.Context, req any) (any, error) { return inner(ctx, req, info, handler) })
			}
		}
	}
	return chain
}
