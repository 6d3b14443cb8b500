package rpc_test

import (
	"os"
	"runtime"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// These tests measure the whole process, and so must not be parallel.

func openFiles() int { return len(must(os.ReadDir("/dev/fd"))) }

func TestNothingLeaks(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		t.Run("first use", func(t *testing.T) { roundTrip(t, dial(serve(t, notes{}), transport), 1, 1) })
		goroutines, files, held := goleak.IgnoreCurrent(), openFiles(), mem.Held()
		for name, end := range map[string]func(*rpctest.Server, *rpc.Conn) error{
			"the client closes": func(_ *rpctest.Server, conn *rpc.Conn) error { return conn.Close() },
			"the server closes": func(srv *rpctest.Server, _ *rpc.Conn) error { return srv.Close() },
		} {
			t.Run(name, func(t *testing.T) {
				srv := serve(t, notes{}, rpc.BorrowRequests(), rpc.MaxMessageSize(2*mib))
				// The end of a connection must free it, with or without Close.
				conn := must(rpc.Dial(bounded(t), srv.Target(transport)))
				c := newClient(conn)
				srv.SetFaults(rpctest.Faults{Loss: 0.01, Reorder: 0.01})
				abandonCalls(t, c, srv.Seed())
				for _, call := range kinds {
					_ = call(bounded(t), c, patterned(1, 3*mib)) // refused
				}
				// Borrowed replies that nobody reads, of calls that end and that do not.
				for _, replies := range []uint64{2, 1 << 30} {
					for _, size := range []int{10, 100 * kib} {
						must(must(c.Download(t.Context(), &note{Id: replies, Data: make([]byte, size)}, rpc.Borrow(new(rpc.Lease)))).Header())
					}
				}
				roundTrip(t, c, 1, mib)
				check(t, end(srv, conn))
			})
		}
		eventually(t, "every goroutine has ended", func() bool { return goleak.Find(goroutines) == nil })
		eventually(t, "every descriptor is closed", func() bool { return openFiles() <= files })
		eventually(t, "every buffer is released", func() bool { return mem.Held() <= held })
	})
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
