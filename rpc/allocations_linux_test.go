//go:build !portable

package rpc_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// It measures the whole process, and so must not be parallel. The sockets and the poller
// of other systems allocate.
func TestAllocations(t *testing.T) {
	if race {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	const slowSize = 1
	// Each collection makes every sync.Pool allocate anew. With nothing else on the
	// heap, there would be one for every other large request.
	ballast := make([]byte, 64*mib)
	defer runtime.KeepAlive(ballast)
	over(t, allTransports, func(t *testing.T, transport string) {
		reply := patterned(1, 64)
		service := notes{unary: func(_ context.Context, req view) (*note, error) {
			// A slow handler gets a goroutine of its own. Sleeping would allocate a timer.
			for began := time.Now(); len(req.Data()) == slowSize && time.Since(began) < 50*time.Microsecond; {
				runtime.Gosched()
			}
			return reply, nil
		}}
		var lease rpc.Lease
		defer lease.Release()
		for _, tc := range []struct {
			name   string
			client client
			option rpc.CallOption
			most   float64
		}{
			{"by default", dial(serve(t, service), transport), rpc.CallOption{}, 4},
			{"borrowing", dial(serve(t, service, rpc.BorrowRequests()), transport), rpc.Borrow(&lease), 0},
		} {
			for _, size := range []int{64, 4 * kib, mib, slowSize} {
				ctx, req := bounded(t), patterned(1, size)
				call := func() { must(tc.client.Unary(ctx, req, tc.option)) }
				testing.AllocsPerRun(20, call) // pools and queues grow
				got := testing.AllocsPerRun(100, call)
				t.Logf("%s, %d bytes: %v", tc.name, size, got)
				if got > tc.most {
					t.Errorf("want at most %v allocations for both ends together", tc.most)
				}
			}
		}
	})
}

func TestClientAllocatesNoMoreThanAConn(t *testing.T) {
	if race {
		t.Skip("the race detector allocates")
	}
	var lease rpc.Lease
	defer lease.Release()
	c, ctx := clientAt(t, serve(t, everyKind(func(context.Context) error { return nil }), rpc.BorrowRequests()).Target("tcp")), t.Context()
	if n := testing.AllocsPerRun(500, func() { must(c.Unary(ctx, nil, rpc.Borrow(&lease))) }); n > 0 {
		t.Errorf("a call that borrows makes %v allocations", n)
	}
}
