//go:build unix

package loadtest

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// A fleet is a server and many connections to it.
type fleet struct {
	*server
	conns []*rpc.Conn
	// empty and full are the server without and with them.
	empty, full report
}

func newFleet(t testing.TB, transport string, size int) *fleet {
	const spareFiles, dialers = 1000, 16
	var files syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	if files.Cur < uint64(size+spareFiles) {
		t.Skipf("%d connections need as many open files, and the limit is %d; raise it with ulimit -Hn", size, files.Cur)
	}
	f := &fleet{server: startServer(t, settings{}), conns: make([]*rpc.Conn, size)}
	ctx := t.Context()
	echo(ctx, t, f.connect(ctx, t, transport), 64) // the device is open from now on
	f.empty = f.report()
	var group sync.WaitGroup
	for first := range dialers {
		group.Go(func() {
			for i := first; i < size; i += dialers {
				f.conns[i] = f.connect(ctx, t, transport)
				echo(ctx, t, f.conns[i], 64)
			}
		})
	}
	group.Wait()
	t.Cleanup(f.kill) // clients that closed first would each tie up a port for a minute
	f.full = f.report()
	if t.Failed() {
		t.FailNow()
	}
	return f
}

func (f *fleet) memoryEach(r report) float64 {
	return float64(r.Memory-f.empty.Memory) / float64(len(f.conns))
}

// callAll has every connection make calls at the same time.
func (f *fleet) callAll(ctx context.Context, t testing.TB, calls int) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var group sync.WaitGroup
	for _, conn := range f.conns {
		group.Go(func() {
			for i := 0; i < calls && ctx.Err() == nil; i++ {
				if err := tryEcho(ctx, conn, 64); err != nil {
					fail(err)
				}
			}
		})
	}
	group.Wait()
	if ctx.Err() != nil {
		t.Fatal(context.Cause(ctx))
	}
}

// BenchmarkConnections reports what a server spends for each connection and each call.
// The figures are level if its costs are linear.
func BenchmarkConnections(b *testing.B) {
	for _, transport := range allTransports {
		for _, size := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", transport, size), func(b *testing.B) {
				const calls = 100_000
				f := newFleet(b, transport, size)
				time.Sleep(100 * time.Millisecond) // acknowledgements die down
				rested := f.report()
				time.Sleep(time.Second)
				idle := f.report()
				for b.Loop() {
					f.callAll(bounded(b), b, calls/size)
				}
				busy, total := f.report(), float64(b.N*calls)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(f.full.cpuSince(f.empty))/float64(size), "setup-cpu-ns/conn")
				b.ReportMetric(f.memoryEach(idle), "idle-B/conn")
				b.ReportMetric(float64(idle.cpuSince(rested)), "idle-cpu-ns/s")
				b.ReportMetric(f.memoryEach(busy), "busy-B/conn")
				b.ReportMetric(float64(busy.cpuSince(idle))/total, "cpu-ns/call")
				b.ReportMetric(float64(b.Elapsed())/total, "ns/call")
			})
		}
	}
}

func TestMemoryIsLinearInConnections(t *testing.T) {
	t.Parallel() // it measures only its own servers
	for _, transport := range allTransports {
		var each []float64
		for _, size := range []int{30, 300} {
			t.Run(fmt.Sprintf("%s/%d", transport, size), func(t *testing.T) {
				f := newFleet(t, transport, size)
				f.callAll(bounded(t), t, 2)
				// A reply holds a whole record until it is acknowledged.
				testutil.Eventually(t, "the last acknowledgements", func() bool { return f.report().Pool <= f.empty.Pool })
				each = append(each, f.memoryEach(f.report()))
				t.Logf("%.0f bytes each", each[len(each)-1])
			})
		}
		// Some kilobytes come and go with the runtime's threads and stacks.
		if len(each) == 2 && (each[1] > 1.2*each[0]+2*kib || each[1] > perConnection) {
			t.Errorf("%s: a connection takes %.0f bytes among 30, and %.0f among 300", transport, each[0], each[1])
		}
	}
}

// A path is a way for messages to travel.
type path struct {
	transport     string
	sealed, lossy bool
}

func allPaths() (paths []path) {
	for _, transport := range allTransports {
		paths = append(paths, path{transport, false, false}, path{transport, true, false})
		if transport != "tcp" {
			paths = append(paths, path{transport, false, true})
		}
	}
	return paths
}

func (p path) String() string {
	return p.transport + map[bool]string{true: "+tls"}[p.sealed] + map[bool]string{true: "+loss"}[p.lossy]
}

// open returns a connection to a server in this process.
func (p path) open(t testing.TB) *rpc.Conn {
	var serverOpts []rpc.ServerOption
	var dialOpts []rpc.DialOption
	if p.sealed {
		client, server := certs.New().Mutual()
		serverOpts, dialOpts = append(serverOpts, rpc.TLS(server)), append(dialOpts, rpc.TLS(client))
	}
	srv := rpctest.NewServer(t, serverOpts...)
	testsvc.RegisterNotesServer(srv, service{})
	conn := srv.Dial(p.transport, dialOpts...)
	if p.lossy {
		srv.SetFaults(rpctest.Faults{Loss: 0.01})
	}
	return conn
}

// memoryPerByte returns what both ends allocate for one echo, starting with empty pools.
func memoryPerByte(t testing.TB, conn *rpc.Conn, size int) float64 {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(500 * mib)) // as for a child
	filler()
	liveMemory()
	return testutil.AllocatedBytes(func() { echo(bounded(t), t, conn, size) }) / float64(size)
}

// BenchmarkMessageSize reports what an echo costs both ends for each of its bytes.
func BenchmarkMessageSize(b *testing.B) {
	for _, p := range allPaths() {
		for _, size := range []int{6 * mib / 10, 6 * mib, 60 * mib} {
			b.Run(fmt.Sprintf("%v/%.1fMiB", p, float64(size)/mib), func(b *testing.B) {
				conn := p.open(b)
				echo(b.Context(), b, conn, size)
				memory, cpu := memoryPerByte(b, conn, size), cpuTime()
				for b.Loop() {
					echo(b.Context(), b, conn, size)
				}
				total := float64(b.N) * float64(size)
				b.ReportMetric(float64(b.Elapsed())/total, "ns/B")
				b.ReportMetric(float64(cpuTime()-cpu)/total, "cpu-ns/B")
				b.ReportMetric(memory, "B/B")
			})
		}
	}
}

// It counts what this process allocates, and so runs alone.
func TestMemoryIsLinearInMessageSize(t *testing.T) {
	for _, p := range allPaths() {
		t.Run(p.String(), func(t *testing.T) {
			conn := p.open(t)
			echo(bounded(t), t, conn, 6*mib/10)
			// The request and the reply land once each, and under TLS each has a sealed copy. The
			// pool's sizes are up to a quarter apart.
			limit := 1.25 * map[bool]float64{false: 2, true: 4}[p.sealed]
			for _, size := range []int{6 * mib / 10, 6 * mib} {
				// Chunks that overtake the lost record which announces them land in spare buffers,
				// of which a connection has up to 4 MiB. That is rare, and does not grow with the size.
				each := testutil.Steady(limit, func() float64 { return memoryPerByte(t, conn, size) })
				if each > limit {
					t.Errorf("an echo of %d bytes takes %.2f for each, and may take %.2f", size, each, limit)
				}
			}
		})
	}
}
