package rpc_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type testKey struct{}

// awaitDerived waits for the end of a context that is two steps from ctx.
func awaitDerived(ctx context.Context) error {
	derived, cancel := context.WithTimeout(context.WithValue(ctx, testKey{}, 1), time.Hour)
	defer cancel()
	<-derived.Done()
	return context.Cause(derived)
}

// waits are the ways in which a handler can learn that its context has ended.
var waits = map[string]func(context.Context) error{
	"Done":    func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	"derived": awaitDerived,
	"Err": func(ctx context.Context) error {
		for ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return ctx.Err()
	},
	"AfterFunc": func(ctx context.Context) error {
		ended := make(chan error)
		context.AfterFunc(ctx, func() { ended <- ctx.Err() })
		return <-ended
	},
}

func TestCancellationReachesTheHandler(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		for name, wait := range waits {
			ctx, cancel := context.WithCancel(t.Context())
			seen := make(chan error, 1)
			c := dial(serve(t, everyKind(func(ctx context.Context) error {
				cancel()
				seen <- wait(ctx)
				return nil
			})), transport)
			err := call(ctx, c, nil)
			wantCode(t, err, codes.Canceled, "")
			if !errors.Is(err, context.Canceled) {
				t.Errorf("%v does not wrap the context's error", err)
			}
			if err := await(t, seen); !errors.Is(err, context.Canceled) {
				t.Errorf("by %s, the handler saw %v", name, err)
			}
		}
	})
}

func TestDeadlineIsPassedOn(t *testing.T) {
	overAll(t, func(t *testing.T, transport string, call kind) {
		seen := make(chan time.Time, 1)
		c := dial(serve(t, everyKind(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			seen <- deadline
			return nil
		})), transport)
		check(t, call(t.Context(), c, nil))
		if got := <-seen; !got.IsZero() {
			t.Errorf("a call without a deadline got %v", got)
		}
		began := time.Now()
		ctx, cancel := context.WithDeadline(t.Context(), began.Add(time.Hour))
		defer cancel()
		check(t, call(ctx, c, nil))
		if late := (<-seen).Sub(began) - time.Hour; late < 0 || late > time.Since(began) {
			t.Errorf("the handler's deadline is off by %v, in a call of %v", late, time.Since(began))
		}
	})
}

// This needs virtual time. A request that is held up makes the handler's deadline later than the
// client's reset, which then reads as a cancellation.
func TestDeadlineReachesTheHandler(t *testing.T) {
	virtually(t, func(t *testing.T) {
		for name, wait := range waits {
			seen := make(chan error, 1)
			c := serveVirtually(t, everyKind(func(ctx context.Context) error {
				err := wait(ctx)
				seen <- err
				return err
			})).dial(near)
			for kindName, call := range kinds {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				wantCode(t, call(ctx, c.client, nil), codes.DeadlineExceeded, "")
				cancel()
				if err := <-seen; !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("by %s, the handler of %s saw %v", name, kindName, err)
				}
			}
		}
	})
}

func TestEndedContextStartsNoCall(t *testing.T) {
	c := dial(serve(t, everyKind(func(context.Context) error { t.Error("a handler ran"); return nil })), "tcp")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, cancel := context.WithTimeout(t.Context(), -time.Second)
	defer cancel()
	for _, call := range kinds {
		wantCode(t, call(cancelled, c, nil), codes.Canceled, "")
		wantCode(t, call(expired, c, nil), codes.DeadlineExceeded, "")
	}
}

func TestHandlerContextEndsWithTheCall(t *testing.T) {
	kept := make(chan context.Context, 1)
	c := dial(serve(t, everyKind(func(ctx context.Context) error { kept <- ctx; return nil })), "tcp")
	for _, call := range kinds {
		check(t, call(bounded(t), c, nil))
		ctx := <-kept
		if err := awaitDerived(ctx); !errors.Is(err, context.Canceled) || context.WithoutCancel(ctx).Err() != nil {
			t.Errorf("a kept context ended with %v", err)
		}
	}
}

func TestCancellationCrossesServers(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		ctx, cancel := context.WithCancel(bounded(t))
		seen := make(chan bool, 1)
		back := dial(serve(t, everyKind(func(ctx context.Context) error {
			cancel()
			_, hasDeadline := ctx.Deadline()
			seen <- errors.Is(awaitDerived(ctx), context.Canceled) && hasDeadline
			return nil
		})), transport)
		front := dial(serve(t, everyKind(func(ctx context.Context) error { return kinds["unary"](ctx, back, nil) })), transport)
		wantCode(t, kinds["unary"](ctx, front, nil), codes.Canceled, "")
		if !await(t, seen) {
			t.Error("the second handler missed the deadline or the cancellation")
		}
	})
}

// abandonCalls makes calls of all kinds and sizes that time out at any stage.
func abandonCalls(t *testing.T, c client, seed uint64) {
	t.Helper()
	concurrently(8, func(i int) {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		data := pattern(1, sizes[len(sizes)-1])
		for range 10 {
			for _, name := range []string{"unary", "download", "upload", "chat"} {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.Int64N(int64(3*time.Millisecond))))
				err := kinds[name](ctx, c, &note{Id: 2, Data: data[:sizes[random.IntN(len(sizes))]]})
				cancel()
				if err != nil && status.Code(err) != codes.DeadlineExceeded {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
	})
}

func TestAbandonedCallsDisturbNothing(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		srv := serve(t, notes{})
		defer bystand(t, dial(srv, transport))()
		c := dial(srv, transport)
		defer bystand(t, c)()
		abandonCalls(t, c, srv.Seed())
		roundTrip(t, c, 1, 4*mib)
	})
}

// A busy connection begins to watch a call's context only once the call has proved slow.
func TestCallsOnABusyConnectionEndWithTheirContexts(t *testing.T) {
	virtually(t, func(t *testing.T) {
		s := serveVirtually(t, everyKind(func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		}))
		c := s.dial(near)
		concurrently(200, func(i int) {
			time.Sleep(time.Duration(i%50) * 130 * time.Microsecond)
			timeout, after := 100*time.Millisecond, time.Duration(i)*70*time.Microsecond
			if i%4 == 0 {
				timeout, after = after+time.Microsecond, time.Hour
			}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			defer time.AfterFunc(after, cancel).Stop()
			var err error
			took := timed(func() { _, err = c.Unary(ctx, &note{}) })
			if !errors.Is(err, ctx.Err()) || err == nil || took > max(min(timeout, after), 2*time.Millisecond) || took > timeout {
				t.Errorf("a call with %v left, cancelled after %v, returned %v after %v", timeout, after, err, took)
			}
		})
	})
}
