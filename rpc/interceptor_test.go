package rpc_test

import (
	"context"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// marked returns a message, given as either of its types, with mark after its text.
func marked(message any, mark string) *note {
	if v, ok := message.(view); ok {
		return &note{Text: v.Text() + mark}
	}
	return &note{Text: message.(*note).Text + mark}
}

func TestUnaryInterceptorsNest(t *testing.T) {
	onClient := func(mark string) rpc.UnaryInterceptor {
		return func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			return next(ctx, marked(req, mark))
		}
	}
	onServer := func(mark string) rpc.UnaryInterceptor {
		return func(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			reply, err := next(context.WithValue(ctx, testKey{}, m.Name+mark), req)
			return marked(reply, mark), err
		}
	}
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			return marked(req, ctx.Value(testKey{}).(string)+" "), nil
		}}, rpc.InterceptUnary(onServer("1")), rpc.InterceptUnary(onServer("2")))
		c := dial(srv, transport, rpc.InterceptUnary(onClient("a"), onClient("b")))
		if got, want := must(c.Unary(bounded(t), &note{})).Text(), "ab/testsvc.Notes/Unary2 21"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestClientInterceptorRetries(t *testing.T) {
	var tries atomic.Int32
	srv := serve(t, notes{unary: func(_ context.Context, req view) (*note, error) {
		if tries.Add(1) < 3 {
			return nil, status.Error(codes.Unavailable, "")
		}
		return echo(req), nil
	}})
	roundTrip(t, dial(srv, "rc", rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		for {
			if reply, err := next(ctx, req); status.Code(err) != codes.Unavailable {
				return reply, err
			}
		}
	})), 1, mib)
	if tries.Load() != 3 {
		t.Errorf("the handler ran %d times", tries.Load())
	}
}

type markingServerStream struct{ rpc.ServerStream }

func (s markingServerStream) Send(reply any) error { return s.ServerStream.Send(marked(reply, "s")) }

type markingClientStream struct{ rpc.ClientStream }

func (s markingClientStream) Send(req any) error { return s.ClientStream.Send(marked(req, "c")) }

func TestStreamInterceptorsSeeMessages(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{}, rpc.InterceptServerStreams(func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
			return next(ctx, markingServerStream{s})
		}))
		c := dial(srv, transport, rpc.InterceptClientStreams(func(ctx context.Context, _ *rpc.Method, next rpc.StreamClientNext) (rpc.ClientStream, error) {
			s, err := next(ctx)
			return markingClientStream{s}, err
		}))
		chat := must(c.Chat(bounded(t)))
		check(t, chat.Send(&note{Text: "-"}))
		if got := must(chat.Recv()).Text(); got != "-cs" {
			t.Errorf("got %q", got)
		}
		upload := must(c.Upload(bounded(t)))
		check(t, upload.Send(&note{}))
		if got := must(upload.CloseAndRecv()); got.Text() != "s" {
			t.Errorf("the only reply of a client stream passed the interceptor by: %v", got)
		}
	})
}

func TestServerInterceptorsEndCalls(t *testing.T) {
	for code, act := range map[codes.Code]func() error{
		codes.PermissionDenied: func() error { return status.Error(codes.PermissionDenied, "") },
		codes.Internal:         func() error { panic("oh") },
	} {
		c := dial(serve(t, everyKind(func(context.Context) error { t.Error("a handler ran"); return nil }), quiet,
			rpc.InterceptUnary(func(context.Context, *rpc.Method, any, rpc.UnaryNext) (any, error) { return nil, act() }),
			rpc.InterceptServerStreams(func(context.Context, *rpc.Method, rpc.ServerStream, rpc.StreamServerNext) error { return act() }),
		), "tcp")
		for _, call := range kinds {
			wantCode(t, call(bounded(t), c, nil), code, "")
		}
	}
}

func TestInterceptorPassesAWrongType(t *testing.T) {
	for _, intercept := range []rpc.UnaryInterceptor{
		func(ctx context.Context, _ *rpc.Method, _ any, next rpc.UnaryNext) (any, error) { return next(ctx, 5) },
		func(context.Context, *rpc.Method, any, rpc.UnaryNext) (any, error) { return 5, nil },
	} {
		for _, c := range []client{
			dial(serve(t, notes{}), "tcp", rpc.InterceptUnary(intercept)),
			dial(serve(t, notes{}, rpc.InterceptUnary(intercept)), "tcp"),
		} {
			wantCode(t, kinds["unary"](bounded(t), c, nil), codes.Internal, "an interceptor passed on a value of type int")
		}
	}
}
