package interop

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/stats"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// gRPC's own dial and server options are opaque, so these stand in for them.
type (
	// A ClientOption configures [ClientConn].
	ClientOption interface{ applyClient(*clientConfig) }
	// A ServerOption configures the server that [Registrar] is given.
	ServerOption interface{ applyServer(*serverConfig) }
	// An Option configures either.
	Option interface {
		ClientOption
		ServerOption
	}
)

type clientConfig struct {
	unary       []grpc.UnaryClientInterceptor
	streams     []grpc.StreamClientInterceptor
	stats       statsHandlers
	defaults    []grpc.CallOption
	credentials []credentials.PerRPCCredentials
}

type serverConfig struct {
	// inner is the wrapper of another package that the server had, or nil.
	inner rpc.Wrapper
	// options made the rest.
	options []ServerOption
	unary   grpc.UnaryServerInterceptor
	streams []grpc.StreamServerInterceptor
	stats   statsHandlers
	codec   encoding.CodecV2
}

// A server's options are pointers, so that one which is given twice can be told.
type (
	clientOption func(*clientConfig)
	serverOption struct{ apply func(*serverConfig) }
	statsOption  struct{ handler stats.Handler }
)

func (f clientOption) applyClient(c *clientConfig)  { f(c) }
func (o *serverOption) applyServer(c *serverConfig) { o.apply(c) }
func (o *statsOption) applyClient(c *clientConfig)  { c.stats = append(c.stats, o.handler) }
func (o *statsOption) applyServer(c *serverConfig)  { c.stats = append(c.stats, o.handler) }

// UnaryClientInterceptors stands in for [grpc.WithChainUnaryInterceptor]. The
// *grpc.ClientConn that they are given knows the target, and makes no calls.
func UnaryClientInterceptors(interceptors ...grpc.UnaryClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.unary = append(c.unary, interceptors...) })
}

// StreamClientInterceptors stands in for [grpc.WithChainStreamInterceptor].
func StreamClientInterceptors(interceptors ...grpc.StreamClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.streams = append(c.streams, interceptors...) })
}

// DefaultCallOptions stands in for [grpc.WithDefaultCallOptions]. A call's own
// [grpc.PerRPCCredentials] replace those that are given here.
func DefaultCallOptions(opts ...grpc.CallOption) ClientOption {
	return clientOption(func(c *clientConfig) { c.defaults = append(c.defaults, opts...) })
}

// PerRPCCredentials stands in for [grpc.WithPerRPCCredentials]. They go with every
// call, beside any that the call has of its own.
func PerRPCCredentials(creds credentials.PerRPCCredentials) ClientOption {
	return clientOption(func(c *clientConfig) { c.credentials = append(c.credentials, creds) })
}

// UnaryServerInterceptors stands in for [grpc.ChainUnaryInterceptor].
func UnaryServerInterceptors(interceptors ...grpc.UnaryServerInterceptor) ServerOption {
	return &serverOption{func(c *serverConfig) { c.unary = chainUnaryServer(c.unary, chainUnaryServer(interceptors...)) }}
}

// StreamServerInterceptors stands in for [grpc.ChainStreamInterceptor].
func StreamServerInterceptors(interceptors ...grpc.StreamServerInterceptor) ServerOption {
	return &serverOption{func(c *serverConfig) { c.streams = append(c.streams, interceptors...) }}
}

// ForceServerCodec stands in for [grpc.ForceServerCodec], for gRPC's stubs.
func ForceServerCodec(codec encoding.Codec) ServerOption { return ForceServerCodecV2(fromV1(codec)) }

// ForceServerCodecV2 stands in for [grpc.ForceServerCodecV2], for gRPC's stubs.
func ForceServerCodecV2(codec encoding.CodecV2) ServerOption {
	return &serverOption{func(c *serverConfig) { c.codec = codec }}
}

// StatsHandler stands in for [grpc.WithStatsHandler] and [grpc.StatsHandler], and
// so keeps otelgrpc working. The handler hears the same events of a call as in gRPC,
// with these exceptions:
//
//   - It does not hear of connections, nor of calls that the server refuses before it has
//     a request for a handler. For a service from verbatim-gen, that includes the calls
//     which an interceptor of package rpc refuses.
//   - It hears of a reply's header with the first reply or at the end, unless a stream's
//     SendHeader or Header is called. It does not hear of an empty header that no reply follows.
//   - Lengths count the message alone, without framing.
//
// A handler that [NewGRPCServer] is given through [grpc.StatsHandler] is shown a unary reply
// in encoded form if the call has a codec of its own, or its handler called [rpc.AfterReply].
func StatsHandler(h stats.Handler) Option { return &statsOption{h} }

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
