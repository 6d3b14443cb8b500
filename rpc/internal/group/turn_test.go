package group_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

type future = *rpc.GroupFuture[view]

// start makes the next call without waiting, from memory that it then overwrites.
func (r *rig) start(ctx context.Context, size int, opts ...rpc.GroupCallOption) future {
	r.last++
	req := &note{Id: r.last, Data: slices.Clone(content(r.last, size))}
	defer clear(req.Data)
	return testsvc.NewNotesAsyncGroupClient(r.group).Unary(ctx, req, opts...)
}

func (r *rig) wantDone(futures ...future) {
	r.t.Helper()
	for _, f := range futures {
		<-f.Done()
		if res, err := f.Wait(); err != nil || res.Reply().Id() != f.Number() || res.Number() != f.Number() {
			r.t.Fatalf("call %d gave %v, %v", f.Number(), res.Reply(), err)
		}
	}
}

func TestCallsAreOrderedAsTheyWereStarted(t *testing.T) {
	t.Parallel()
	passOn := rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		return next(ctx, req)
	})
	for name, option := range map[string]rpc.GroupOption{"bare": steady, "intercepted": passOn} {
		t.Run(name, func(t *testing.T) {
			each(t, append([]mcast.Mode{mcast.Auto}, modes...), func(t *testing.T, mode mcast.Mode) {
				r := newRig(t, 2).dial(mode, option)
				r.replicas[0].setHook(func(ctx context.Context, req view) error {
					if n := rpc.CallNumber(ctx); n != req.Id() {
						t.Errorf("call %d has the number %d", req.Id(), n)
					}
					return nil
				})
				var futures []future
				for i := range 400 {
					futures = append(futures, r.start(r.ctx, map[bool]int{false: i, true: 40 * kib}[i%300 < 3]))
					if n := futures[i].Number(); n != r.last {
						t.Fatalf("call %d has the number %d", r.last, n)
					}
				}
				r.wantDone(futures...)
				r.wantAll()
			})
		})
	}
}

func TestOnlyLargeCallsAndBatchesTakeTheFeedByDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2).dial(mcast.Auto)
	sender := group.SenderOf(r.group)
	for _, size := range []int{128, 4 * kib, mib, 128, 64 * kib, 4 * kib} {
		before := sender.Fed()
		r.call(size)
		if fed := sender.Fed() - before; (fed > 0) != (size >= 64*kib) {
			t.Errorf("the feed carried %d bytes for a call of %d", fed, size)
		}
	}
	before := sender.Fed()
	r.Pause(1)
	var futures []future
	for range 64 {
		futures = append(futures, r.start(r.ctx, 4*kib))
	}
	r.Resume(1)
	r.wantDone(futures...)
	r.wantAll()
	if fed := sender.Fed() - before; fed < 32*4*kib || fed > 40*4*kib {
		t.Errorf("the feed carried %d bytes of a batch of 256 KiB", fed)
	}
}

func TestAFutureEndsWithItsContext(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut)
	r.Pause(0)
	ctx, cancel := context.WithCancel(r.ctx)
	f := r.start(ctx, 1)
	done := f.Done()
	cancel()
	<-done
	res, err := f.Wait()
	wantCode(t, err, codes.Canceled, "")
	if _, err := r.start(ctx, 1).Wait(); !rpc.NotExecuted(err) {
		t.Errorf("a call whose context had ended gave %v", err)
	}
	r.Resume(0)
	r.wait(res)
	r.wantRan(0, 1)
}

func TestStartingWaitsWhileTooMuchIsOpen(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut, rpc.MaxLag(2*mib, forever))
	r.Pause(0)
	futures := []future{r.start(r.ctx, mib), r.start(r.ctx, mib)}
	ctx, cancel := context.WithTimeout(r.ctx, forever/6000)
	defer cancel()
	_, err := r.start(ctx, 1).Wait()
	wantCode(t, err, codes.DeadlineExceeded, "")
	r.last--
	r.Resume(0)
	r.wantDone(append(futures, r.start(r.ctx, 1))...)
	r.wantAll()
}

// overlap has the first member's handlers end their turns, and then wait for the channel of their call.
func (r *rig) overlap(calls int) (finish []chan struct{}) {
	for range calls {
		finish = append(finish, make(chan struct{}))
	}
	r.replicas[0].overlaps = true
	r.replicas[0].setHook(func(ctx context.Context, req view) error {
		rpc.EndTurn(ctx)
		rpc.EndTurn(ctx)
		select {
		case <-finish[req.Id()-1]:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return finish
}

func (r *rig) awaitRunning(want int32) {
	r.t.Helper()
	testutil.Eventually(r.t, "the handlers", func() bool { return r.replicas[0].running.Load() == want })
}

func TestHandlersThatEndTheirTurnsOverlap(t *testing.T) {
	held := mem.Held()
	each(t, modes, func(t *testing.T, mode mcast.Mode) {
		const calls = 100
		r := newRig(t, 1, rpc.BorrowRequests()).dial(mode)
		finish := r.overlap(calls)
		var futures []future
		for i := range calls {
			futures = append(futures, r.start(r.ctx, sizes[i%6]))
		}
		r.awaitRunning(calls)
		for _, c := range slices.Backward(finish[1:]) {
			close(c)
		}
		r.awaitRunning(1)
		if position := r.group.Status().Members[0].Position; position != 0 {
			t.Errorf("call %d was answered before the first", position)
		}
		close(finish[0])
		r.wantDone(futures...)
		r.wantAll()
	})
	wantReleased(t, held)
}

func TestOverlapIsBoundedByTheServersMemory(t *testing.T) {
	t.Parallel()
	const calls = 64
	r := newRig(t, 1, rpc.MaxMemory(2*mib)).dial(mcast.FanOut)
	var mu sync.Mutex
	var most int32
	finish := make(chan struct{})
	r.replicas[0].overlaps = true
	r.replicas[0].setHook(func(ctx context.Context, _ view) error {
		mu.Lock()
		most = max(most, r.replicas[0].running.Load())
		mu.Unlock()
		rpc.EndTurn(ctx)
		<-finish
		return nil
	})
	var futures []future
	for range calls {
		futures = append(futures, r.start(r.ctx, 256*kib))
	}
	testutil.Eventually(t, "an overlap", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return most > 1
	})
	for range calls {
		finish <- struct{}{}
	}
	r.wantDone(futures...)
	if most > 9 {
		t.Errorf("%d calls of 256 KiB ran at once in 2 MiB", most)
	}
}

func TestTheEndOfAConnectionCancelsEveryCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1).dial(mcast.FanOut)
	r.overlap(3)
	futures := []future{r.start(r.ctx, 1), r.start(r.ctx, 1), r.start(r.ctx, 1)}
	r.awaitRunning(3)
	if err := r.group.Close(); err != nil {
		t.Fatal(err)
	}
	r.awaitRunning(0)
	for _, f := range futures {
		_, err := f.Wait()
		wantCode(t, err, codes.Canceled, "closed")
	}
}
