//go:build linux && !portable

// The portable sockets and poller allocate by themselves.

package rpc_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
)

func TestTLSCostsNoAllocationWhenBorrowing(t *testing.T) {
	if race {
		t.Skip("the race detector empties pools")
	}
	ballast := make([]byte, 64*mib) // so do collections
	defer runtime.KeepAlive(ballast)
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
			if allocs := testutil.Allocations(0, 100, call); allocs != 0 {
				t.Errorf("a call of %d bytes costs %v allocations", size, allocs)
			}
		}
	})
}
