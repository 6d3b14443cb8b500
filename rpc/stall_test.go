package rpc_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/linktest"
)

const stallLimit = 10 * time.Second

// sized is a service that answers a unary call with as many bytes as its id says.
var sized = notes{unary: func(_ context.Context, req view) (*note, error) { return &note{Data: make([]byte, req.Id())}, nil }}

func callWith(ctx context.Context, c virtualClient, req *note) <-chan error {
	return start(func() error { return kinds["unary"](ctx, c.client, req) })
}

// pauseAfter stops a client on the far path when a call has had this many half trips.
func pauseAfter(c virtualClient, halves time.Duration) {
	time.Sleep(halves*farTrip/2 - farTrip/4)
	c.end.Pause(true)
	time.Sleep(farTrip)
}

func TestAStalledHolderIsClosedAndLearnsWhy(t *testing.T) {
	large := &note{Data: make([]byte, 4*mib)}
	for name, c := range map[string]struct {
		req    *note
		halves time.Duration
	}{
		"a request that is offered and never sent": {large, 1},
		"a request that stops halfway":             {large, 3},
		"a reply that is not taken":                {&note{Id: 8 * mib}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T) {
				log := make(logLines, 8)
				srv := serveVirtually(t, sized, rpc.MaxMemory(5*mib), rpc.Logger(slog.New(slog.NewTextHandler(log, nil))))
				stalled, small, good := srv.dial(far), srv.dial(far), srv.dial(far)
				chat := must(small.Chat(t.Context()))
				held := callWith(t.Context(), stalled, c.req)
				pauseAfter(stalled, c.halves)

				// While nobody needs the memory, or small calls can do without it, nothing happens.
				if c.req.Id == 0 {
					time.Sleep(time.Hour)
					check(t, <-callWith(t.Context(), good, nil))
				}
				took := timed(func() { check(t, <-callWith(t.Context(), good, c.req)) })
				if took < stallLimit-time.Second || took > stallLimit+2*time.Second {
					t.Errorf("the memory was freed after %v", took)
				}
				stalled.end.Pause(false)
				wantCode(t, <-held, codes.Unavailable, "rpc.MaxMemory without progress")
				check(t, chat.Send(&note{}))
				must(chat.Recv())
				if len(log) != 1 || !strings.Contains(<-log, "WARN") {
					t.Error("the server did not warn once")
				}
			})
		})
	}
}

func TestSlowProgressIsNeverEvicted(t *testing.T) {
	for name, req := range map[string]*note{"requests": {Data: make([]byte, 2*mib)}, "replies": {Id: 2 * mib}} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T) {
				srv := serveVirtually(t, sized, rpc.MaxMemory(3*mib))
				var calls []<-chan error
				for range 4 {
					calls = append(calls, callWith(t.Context(), srv.dial(linktest.Path{BytesPerSecond: 10 * kib}), req))
				}
				time.Sleep(time.Second)
				if !rpc.ServerQuota(srv.Server).Short() {
					t.Error("nobody waits for memory")
				}
				for _, call := range calls {
					check(t, <-call)
				}
			})
		})
	}
}

func TestNobodyIsEvictedWhenHandlersHoldTheMemory(t *testing.T) {
	for name, call := range kinds {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T) {
				proceed := make(chan struct{})
				wait := func(context.Context) error { <-proceed; return nil }
				service := everyKind(wait)
				srv := serveVirtually(t, service, rpc.MaxMemory(256*kib))
				var calls []<-chan error
				for range 4 {
					c := srv.dial(near)
					for range 20 {
						calls = append(calls, start(func() error { return call(t.Context(), c.client, &note{Data: make([]byte, 20*kib)}) }))
					}
				}
				time.Sleep(time.Minute)
				if !rpc.ServerQuota(srv.Server).Short() {
					t.Error("nobody waits for memory")
				}
				close(proceed)
				for _, call := range calls {
					check(t, <-call)
				}
			})
		})
	}
}

func TestIdleStreamsMakeRoomForOthers(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, notes{}, rpc.MaxMemory(mib))
		idle := srv.dial(near)
		ctx := metadata.AppendToOutgoingContext(t.Context(), "k", "v")
		first := must(idle.Chat(ctx))
		for range 200 {
			must(idle.Chat(ctx))
		}
		time.Sleep(time.Millisecond)
		good := srv.dial(near)
		if took := timed(func() { roundTrip(t, good.client, 1, 100*kib) }); took > 2*time.Millisecond {
			t.Errorf("a unary call took %v", took)
		}
		if n := srv.used(); n > mib {
			t.Errorf("the server holds %d bytes", n)
		}
		check(t, kinds["chat"](bounded(t), good.client, nil))
		_, err := first.Recv()
		wantCode(t, err, codes.Unavailable, "rpc.MaxMemory")
	})
}

func TestHandlersWaitWhileRepliesFillTheQuota(t *testing.T) {
	virtually(t, func(t *testing.T) {
		var ran atomic.Int32
		srv := serveVirtually(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			ran.Add(1)
			return sized.unary(ctx, req)
		}}, rpc.MaxMemory(16*mib))
		stalled, good := srv.dial(far), srv.dial(far)
		check(t, <-callWith(t.Context(), good, &note{Id: mib}))
		ctx, cancel := context.WithCancel(t.Context())
		var kept, dropped []<-chan error
		for range 20 {
			kept, dropped = append(kept, callWith(t.Context(), stalled, &note{Id: mib})), append(dropped, callWith(ctx, stalled, &note{Id: mib}))
			time.Sleep(time.Microsecond)
		}
		pauseAfter(stalled, 1)
		if n := ran.Load(); n > 12 {
			t.Errorf("%d handlers ran for a client that takes no replies", n)
		}
		if took := timed(func() { check(t, <-callWith(t.Context(), good, &note{Id: mib})) }); took > 2*farTrip {
			t.Errorf("another client's call took %v", took)
		}
		cancel()
		for _, result := range dropped {
			wantCode(t, <-result, codes.Canceled, "")
		}
		stalled.end.Pause(false)
		for _, result := range kept {
			check(t, <-result)
		}
	})
}

func TestACancelledCallsReplyIsLetGo(t *testing.T) {
	virtually(t, func(t *testing.T) {
		freed := make(chan struct{})
		c := serveVirtually(t, notes{unary: func(ctx context.Context, _ view) (*note, error) {
			rpc.AfterReply(ctx, func() { close(freed) })
			return &note{Data: make([]byte, 8*mib)}, nil
		}}).dial(linktest.Path{BytesPerSecond: mib})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		wantCode(t, <-callWith(ctx, c, nil), codes.Canceled, "")
		if took := timed(func() { <-freed }); took > time.Second {
			t.Errorf("the reply was held for %v more", took)
		}
	})
}

// The handlers' deadlines pass in Send, and their client is not there to cancel them.
func TestRepliesOfExpiredStreamsAreNotKept(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, flood(nil), rpc.MaxMemory(4*mib))
		c := srv.dial(far)
		before := liveHeap()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 60 {
			must(c.Download(ctx, &note{Id: 500 * kib}))
		}
		pauseAfter(c, 1)
		time.Sleep(2 * time.Second)
		if grown := liveHeap() - before; grown > 6*mib {
			t.Errorf("the heap grew by %d KiB", grown/kib)
		}
	})
}

func TestAConnectionThatEndsDuringAReplyIsUnavailable(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, sized)
		called := callWith(t.Context(), srv.dial(far), &note{Id: 8 * mib})
		time.Sleep(2 * farTrip)
		check(t, srv.Close())
		wantCode(t, <-called, codes.Unavailable, "closed")
	})
}

func TestARequestThatNeverComesDoesNotHoldUpShutdown(t *testing.T) {
	for _, kind := range []string{"unary", "download"} {
		for halves := time.Duration(1); halves <= 3; halves += 2 {
			virtually(t, func(t *testing.T) {
				srv := serveVirtually(t, notes{})
				c := srv.dial(far)
				srv.work.Go(func() { _ = kinds[kind](t.Context(), c.client, &note{Data: make([]byte, 8*mib)}) }) // it is cut off
				pauseAfter(c, halves)
				if took := timed(func() { _ = srv.Shutdown(bounded(t)) }); took > 11*time.Second {
					t.Errorf("with a %s call stopped after %d half trips, Shutdown took %v", kind, halves, took)
				}
			})
		}
	}
}

func TestAnEvictedClientDoesNotHoldUpShutdown(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, sized, rpc.MaxMemory(mib))
		stalled, good, large := srv.dial(far), srv.dial(far), &note{Data: make([]byte, mib)}
		callWith(t.Context(), stalled, large)
		pauseAfter(stalled, 1)
		check(t, <-callWith(t.Context(), good, large))
		if took := timed(func() { _ = srv.Shutdown(bounded(t)) }); took > 11*time.Second {
			t.Errorf("Shutdown took %v", took)
		}
	})
}

func TestACallThatNeverLeftIsNotExecuted(t *testing.T) {
	virtually(t, func(t *testing.T) {
		srv := serveVirtually(t, everyKind(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }), rpc.MaxMemory(mib))
		c, large := srv.dial(near), &note{Data: make([]byte, mib)}
		running := callWith(t.Context(), c, large)
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var waiting []<-chan error
		for range 50 { // more than may be offered at once
			waiting = append(waiting, callWith(t.Context(), c, large))
		}
		wantNotExecuted(t, <-callWith(ctx, c, large), codes.DeadlineExceeded, "")
		check(t, srv.Close())
		for _, call := range waiting {
			wantNotExecuted(t, <-call, codes.Unavailable, "")
		}
		if err := <-running; err == nil || rpc.NotExecuted(err) {
			t.Errorf("the call that ran ended with %v", err)
		}
	})
}

// Handlers that wait for the garbage collector are like these.
func TestHandlersThatHaveYetToReplyCount(t *testing.T) {
	virtually(t, func(t *testing.T) {
		var running, most atomic.Int32
		srv := serveVirtually(t, notes{unary: func(ctx context.Context, req view) (*note, error) {
			for n, old := running.Add(1), most.Load(); n > old; old = most.Load() {
				most.CompareAndSwap(old, n)
			}
			defer running.Add(-1)
			time.Sleep(10 * time.Millisecond)
			return sized.unary(ctx, req)
		}}, rpc.MaxMemory(16*mib))
		c := srv.dial(near)
		check(t, <-callWith(t.Context(), c, &note{Id: mib}))
		concurrently(100, func(int) {
			if err := <-callWith(t.Context(), c, &note{Id: mib}); err != nil {
				t.Error(err)
			}
		})
		if n := most.Load(); n < 4 || n > 24 {
			t.Errorf("%d handlers ran at once, each for a sixteenth of the quota", n)
		}
	})
}
