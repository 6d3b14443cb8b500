package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

func cancelled(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

func TestNotExecutedSpeaksOfEveryAttempt(t *testing.T) {
	srv := serve(t, everyKind(func(context.Context) error { return status.Error(codes.Aborted, "ran") }))
	// Each script gets two attempts: one that runs, and one that never leaves.
	for name, c := range map[string]struct {
		script func(ran, stayed func() error) error
		want   bool
	}{
		"ran, then stayed": {func(ran, stayed func() error) error { _ = ran(); return stayed() }, false},
		"stayed, then ran": {func(ran, stayed func() error) error { err := stayed(); _ = ran(); return err }, false},
		"wrapped":          {func(ran, stayed func() error) error { _ = ran(); return fmt.Errorf("gave up: %w", stayed()) }, false},
		"joined":           {func(ran, stayed func() error) error { return errors.Join(stayed(), ran()) }, false},
		"stayed twice":     {func(_, stayed func() error) error { return errors.Join(stayed(), stayed()) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			unary := func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
				try := func(ctx context.Context) error { _, err := next(ctx, req); return err }
				return nil, c.script(func() error { return try(ctx) }, func() error { return try(cancelled(ctx)) })
			}
			stream := func(ctx context.Context, _ *rpc.Method, next rpc.StreamClientNext) (rpc.ClientStream, error) {
				try := func(ctx context.Context) error {
					s, err := next(ctx)
					if err == nil {
						_, _ = s.Send(&note{}), s.CloseSend()
						_, err = s.Recv()
					}
					return err
				}
				return nil, c.script(func() error { return try(ctx) }, func() error { return try(cancelled(ctx)) })
			}
			client := dial(srv, "tcp", rpc.InterceptUnary(unary), rpc.InterceptClientStreams(stream))
			for kind, call := range kinds {
				if err := call(bounded(t), client, &note{}); err == nil || rpc.NotExecuted(err) != c.want {
					t.Errorf("%s: NotExecuted(%v) is not %v", kind, err, c.want)
				}
			}
		})
	}
}

func TestARefusedStreamDidNotRunBehindAnInterceptor(t *testing.T) {
	srv := serve(t, notes{}, rpc.MaxConcurrentCalls(1))
	c := dial(srv, "tcp", rpc.InterceptClientStreams(
		func(ctx context.Context, _ *rpc.Method, next rpc.StreamClientNext) (rpc.ClientStream, error) {
			return next(ctx)
		}))
	bystand(t, c)
	if err := kinds["chat"](bounded(t), c, &note{}); !rpc.NotExecuted(err) {
		t.Errorf("%v is not marked", err)
	}
}
