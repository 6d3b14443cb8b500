package interop

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/internal/attempts"
)

// gRPC's interceptors may try a call several times, and rpc.NotExecuted must speak of all the
// attempts. So each call has a chain of its own, which counts them.

func (cc *clientConn) interceptCall(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	var tries attempts.Counter
	var invoke grpc.UnaryInvoker = func(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
		tries.Begin()
		return tries.End(cc.call(ctx, method, req, reply, opts))
	}
	for _, intercept := range slices.Backward(cc.unary) {
		next := invoke
		invoke = func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, req, reply, conn, next, opts...)
		}
	}
	return tries.Judge(invoke(ctx, method, req, reply, cc.standIn, opts...))
}

func (cc *clientConn) interceptStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts []grpc.CallOption) (grpc.ClientStream, error) {
	tries := new(attempts.Counter)
	var open grpc.Streamer = func(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		tries.Begin()
		s, err := cc.openStream(ctx, desc, method, opts)
		if err != nil {
			return nil, tries.End(err)
		}
		return judgedStream{s, tries.Stream()}, nil
	}
	for _, intercept := range slices.Backward(cc.streams) {
		next := open
		open = func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, conn, method, next, opts...)
		}
	}
	s, err := open(ctx, desc, cc.standIn, method, opts...)
	if err != nil {
		return nil, tries.Judge(err)
	}
	return judgedStream{s, tries.Judge}, nil
}

// A judgedStream is one attempt at a streaming call, or the call as interceptors return it.
type judgedStream struct {
	grpc.ClientStream
	judge func(error) error
}

func (s judgedStream) SendMsg(m any) error { return s.judge(s.ClientStream.SendMsg(m)) }
func (s judgedStream) RecvMsg(m any) error { return s.judge(s.ClientStream.RecvMsg(m)) }
