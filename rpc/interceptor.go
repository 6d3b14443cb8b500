package rpc

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/serde"
)

// Interceptors see messages as values of the generated types: what was received
// is a view, such as kv.PutRequestView, and what is to be sent is a struct
// pointer or a view.
type (
	// A UnaryInterceptor wraps unary calls, on a client or on a server. It goes on
	// with the call by calling next, and a client's may do so more than once.
	UnaryInterceptor func(ctx context.Context, m *Method, req any, next UnaryNext) (reply any, err error)
	// UnaryNext is the rest of a unary call.
	UnaryNext func(ctx context.Context, req any) (reply any, err error)

	// A StreamServerInterceptor wraps a server's streaming calls. It may pass next
	// a wrapper of s, to see each message.
	StreamServerInterceptor func(ctx context.Context, m *Method, s ServerStream, next StreamServerNext) error
	// StreamServerNext is the rest of a server's streaming call.
	StreamServerNext func(ctx context.Context, s ServerStream) error

	// A StreamClientInterceptor wraps the start of a client's streaming calls. It
	// may return a wrapper of what next returns, to see each message.
	StreamClientInterceptor func(ctx context.Context, m *Method, next StreamClientNext) (ClientStream, error)
	// StreamClientNext starts a client's streaming call.
	StreamClientNext func(ctx context.Context) (ClientStream, error)
)

// chainUnary wraps last in the interceptors, the first one outermost.
func chainUnary(interceptors []UnaryInterceptor, m *Method, last UnaryNext) UnaryNext {
	for _, intercept := range slices.Backward(interceptors) {
		next := last
		last = func(ctx context.Context, req any) (any, error) { return intercept(ctx, m, req, next) }
	}
	return last
}

func chainServerStream(interceptors []StreamServerInterceptor, m *Method, last StreamServerNext) StreamServerNext {
	for _, intercept := range slices.Backward(interceptors) {
		next := last
		last = func(ctx context.Context, s ServerStream) error { return intercept(ctx, m, s, next) }
	}
	return last
}

// joinUnary makes one interceptor of several, and nil of none.
func joinUnary(interceptors []UnaryInterceptor) UnaryInterceptor {
	if len(interceptors) == 0 {
		return nil
	}
	return func(ctx context.Context, m *Method, req any, next UnaryNext) (any, error) {
		return chainUnary(interceptors, m, next)(ctx, req)
	}
}

func joinServerStream(interceptors []StreamServerInterceptor) StreamServerInterceptor {
	if len(interceptors) == 0 {
		return nil
	}
	return func(ctx context.Context, m *Method, s ServerStream, next StreamServerNext) error {
		return chainServerStream(interceptors, m, next)(ctx, s)
	}
}

func chainClientStream(interceptors []StreamClientInterceptor, m *Method, last StreamClientNext) StreamClientNext {
	for _, intercept := range slices.Backward(interceptors) {
		next := last
		last = func(ctx context.Context) (ClientStream, error) { return intercept(ctx, m, next) }
	}
	return last
}

func box[V serde.View](t serde.Table) any { return V(t) }

// unbox takes back a value that has been through interceptors.
func unbox[T any](boxed any, err error) (T, error) {
	v, ok := boxed.(T)
	if err == nil && !ok {
		err = status.Errorf(codes.Internal, "an interceptor passed on a value of type %T, which is not what the method takes or gives", boxed)
	}
	return v, err
}

// unboxMessage is unbox for something to send, of which nil is the empty table.
func unboxMessage(boxed any, err error) (serde.Message, error) {
	if boxed == nil {
		return nil, err
	}
	return unbox[serde.Message](boxed, err)
}
