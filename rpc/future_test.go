package rpc_test

import (
	"bytes"
	"context"
	"runtime"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

var newAsync = testsvc.NewNotesAsyncClient

// The request is overwritten as soon as each call has started.
func TestFuturesLeaveTheCallersMemory(t *testing.T) {
	passOn := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		return next(ctx, req)
	})
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{})
		reconnecting := must(rpc.NewClient(srv.Target(transport)))
		defer reconnecting.Close()
		for name, caller := range map[string]rpc.Caller{"conn": srv.Dial(transport), "intercepted": srv.Dial(transport, passOn), "client": reconnecting} {
			for _, ctx := range []context.Context{bounded(t), context.Background()} {
				var futures []*rpc.Future[view]
				for i := range 4 * len(sizes) {
					data := pattern(uint64(i), sizes[i%len(sizes)])
					pooled := rpc.Alloc(len(data))
					if i/len(sizes)%2 == 1 {
						data = append(pooled.Bytes()[:0], data...)
					}
					futures = append(futures, newAsync(caller).Unary(ctx, &note{Id: uint64(i), Data: data}))
					clear(data)
					pooled.Release()
				}
				for i, f := range futures {
					if i%2 == 0 {
						await(t, f.Done())
					}
					reply, err := f.Wait()
					again, _ := f.Wait()
					if err != nil || again.Id() != uint64(i) || !bytes.Equal(reply.Data(), sharedPattern(uint64(i), sizes[i%len(sizes)])) {
						t.Fatalf("%s: call %d got %d bytes for call %d, and %v", name, i, len(reply.Data()), reply.Id(), err)
					}
					await(t, f.Done())
				}
			}
		}
	})
}

func TestFuturesLeaveAndEndThoughNobodyWaits(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		const calls = 3
		started, ended := make(chan error, calls), make(chan error, calls)
		srv := serve(t, everyKind(func(ctx context.Context) error {
			started <- nil
			<-ctx.Done()
			ended <- nil
			return ctx.Err()
		}))
		c := newAsync(srv.Dial(transport))
		ctx, cancel := context.WithCancel(t.Context())
		var f *rpc.Future[view]
		for range calls {
			f = c.Unary(ctx, nil)
		}
		for range calls {
			_ = await(t, started)
		}
		cancel()
		for range calls {
			_ = await(t, ended)
		}
		await(t, f.Done())
		_, err := f.Wait()
		wantCode(t, err, codes.Canceled, "")
	})
}

// It measures the whole process, and so must not be parallel.
func TestFuturesNeedNoGoroutines(t *testing.T) {
	const calls = 2000
	_, address := spawn(t, "server") // one in this process could start goroutines for its handlers
	c := newAsync(must(connect(t, "tcp", address)))
	var header metadata.MD
	before, futures := runtime.NumGoroutine(), []*rpc.Future[view]{c.Unary(bounded(t), nil, rpc.Header(&header))}
	for range calls {
		futures = append(futures, c.Unary(bounded(t), nil))
		futures[len(futures)-1].Done()
	}
	if more := runtime.NumGoroutine() - before; more > calls/10 {
		t.Errorf("%d calls took %d goroutines", calls, more)
	}
	for _, f := range futures {
		must(f.Wait())
	}
	if header == nil {
		t.Error("the header was not reported")
	}
}

func TestFuturesThatFail(t *testing.T) {
	entered := make(chan error, 1)
	conn := serve(t, everyKind(func(ctx context.Context) error {
		entered <- nil
		<-ctx.Done()
		return nil
	}), rpc.MaxMessageSize(kib)).Dial("tcp")
	c := newAsync(conn)
	_, err := c.Unary(bounded(t), &note{Data: make([]byte, 2*kib)}).Wait()
	wantCode(t, err, codes.ResourceExhausted, "MaxMessageSize")

	running := c.Unary(context.Background(), nil)
	_ = await(t, entered)
	done := running.Done()
	check(t, conn.Close())
	await(t, done)
	if _, err := running.Wait(); err == nil || rpc.NotExecuted(err) {
		t.Errorf("a call that ran ended with %v", err)
	}
	if _, err := c.Unary(bounded(t), nil).Wait(); !rpc.NotExecuted(err) {
		t.Errorf("a call on a closed connection ended with %v", err)
	}
}
