package rpc_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"testing"
	"weak"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A gather list that grew while a message was sent must not keep that message alive.
func TestIdleConnectionKeepsNoMessage(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		for _, size := range []int{64 * kib, mib, 4 * mib} {
			data := make([]byte, size)
			request, reply := weak.Make(&data[0]), weak.Make(&must(c.Unary(bounded(t), &note{Data: data})).Data()[0])
			eventually(t, "the request and the reply are collected", func() bool {
				runtime.GC()
				return request.Value() == nil && reply.Value() == nil
			})
		}
	})
}

// Contexts are allocated in slabs, so that of a finished call lives on beside those of later ones.
func TestServerKeepsNoMessageOfAFinishedCall(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const rounds = 4
		messages := make(chan weak.Pointer[byte], 2*rounds)
		c := dial(serve(t, notes{
			unary: func(ctx context.Context, _ view) (*note, error) {
				reply := &note{Data: make([]byte, 64*kib)}
				messages <- weak.Make(&reply.Data[0])
				rpc.AfterReply(ctx, func() {})
				return reply, nil
			},
			download: func(_ context.Context, req view, _ sender) error {
				messages <- weak.Make(&req.Data()[0])
				return nil
			},
		}, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			return next(ctx, req)
		})), transport)
		for range rounds {
			must(c.Unary(bounded(t), nil))
			if _, err := must(c.Download(bounded(t), &note{Data: make([]byte, 64*kib)})).Recv(); !errors.Is(err, io.EOF) {
				t.Fatal(err)
			}
		}
		for range 2 * rounds {
			message := await(t, messages)
			eventually(t, "the message is collected", func() bool {
				runtime.GC()
				return message.Value() == nil
			})
		}
	})
}
