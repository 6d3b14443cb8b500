//go:build !portable

package rpc_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// These tests measure the whole process, and so must not be parallel. The sockets and the poller
// of other systems allocate.

func TestAllocations(t *testing.T) {
	if race {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	const slowSize = 1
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
				got := testutil.Allocations(tc.most, 40, call)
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
	if n := testutil.Allocations(0, 500, func() { must(c.Unary(ctx, nil, rpc.Borrow(&lease))) }); n > 0 {
		t.Errorf("a call that borrows makes %v allocations", n)
	}
}

func TestReadsAndWritesAllocateNothing(t *testing.T) {
	if race {
		t.Skip("the race detector empties pools at random")
	}
	over(t, allTransports, func(t *testing.T, transport string) {
		p := pairOver(t, transport)()
		handle, ctx := p.Server.Share(t, p.Server.Memory, rpc.Readable|rpc.Writable).Handle(), bounded(t)
		both := func() {
			check(t, p.Client.Read(ctx, handle, rpc.Range{Data: p.Client.Memory[:100*kib]}))
			check(t, p.Client.Write(ctx, handle, rpc.Range{Data: p.Client.Memory[:16*kib]}, rpc.Range{Offset: mib, Data: p.Client.Memory[:16*kib]}))
		}
		both()
		if n := testutil.Allocations(0, 100, both); n != 0 {
			t.Errorf("a read and a write allocate %v times", n)
		}
	})
}

func TestTLSCostsNoAllocationWhenBorrowing(t *testing.T) {
	if race {
		t.Skip("the race detector empties pools")
	}
	clientTLS, serverTLS := certs.New().Mutual()
	over(t, allTransports, func(t *testing.T, transport string) {
		reply := &note{Id: 1}
		service := notes{unary: func(context.Context, view) (*note, error) { return reply, nil }}
		c := dial(serve(t, service, rpc.TLS(serverTLS), rpc.BorrowRequests()), transport, rpc.TLS(clientTLS))
		var lease rpc.Lease
		defer lease.Release()
		for _, size := range []int{64, 8 * kib, 300 * kib} {
			ctx, req := bounded(t), &note{Data: make([]byte, size)}
			call := func() { must(c.Unary(ctx, req, rpc.Borrow(&lease))) }
			if allocs := testutil.Allocations(0, 40, call); allocs != 0 {
				t.Errorf("a call of %d bytes costs %v allocations", size, allocs)
			}
		}
	})
}
