package nictest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
)

const mib = 1 << 20

// serveNotes serves until the test ends, and returns the address.
func serveNotes(t *testing.T, opts ...rpc.ServerOption) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(opts...)
	testsvc.RegisterNotesServer(server, digestServer{})
	go server.Serve(l) //nolint:errcheck // Dial shows a failure
	t.Cleanup(func() {
		if err := server.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return l.Addr().String()
}

// dialMany makes connections that last until the test ends.
func dialMany(t *testing.T, n int, target string, opts ...rpc.DialOption) (conns []*rpc.Conn) {
	for range n {
		conn, err := rpc.Dial(t.Context(), target, opts...)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

// A visiting transport calls visit on each accepted link's poller, as that delivers the first chunk.
type visiting struct {
	transports.Transport
	visit func()
}

func (v visiting) Accept(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	link, err := v.Transport.Accept(ctx, s)
	if err != nil {
		return nil, err
	}
	return visitingLink{link.(transports.Poller), sync.OnceFunc(v.visit)}, nil
}

type visitingLink struct {
	transports.Poller
	visit func()
}

func (l visitingLink) Start(e transports.Endpoint) { l.Poller.Start(visitingEndpoint{e, l.visit}) }

type visitingEndpoint struct {
	transports.Endpoint
	visit func()
}

func (e visitingEndpoint) Landed(n int) error {
	e.visit()
	return e.Endpoint.Landed(n)
}

func TestPollersRunAtOnceAndLeaveNothing(t *testing.T) {
	const pollers = 3
	for _, name := range []string{"rc", "ud"} {
		t.Run(name, func(t *testing.T) {
			conntest.CheckLeaks(t)
			near, far := devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{})
			var arrived atomic.Int32
			address := serveNotes(t, rpc.Pollers(pollers), rpc.Transports(visiting{far.Devices.Transport(name), func() {
				arrived.Add(1)
				if !testutil.Settles(testutil.Patience, func() bool { return arrived.Load() == pollers }) {
					t.Error("a poller waited for the others in vain")
				}
			}}))
			var calls sync.WaitGroup
			for _, conn := range dialMany(t, pollers, name+"://"+address+"?device=verbs", rpc.Transports(near.Devices.Transports()...), rpc.Pollers(2)) {
				calls.Go(func() {
					if _, err := testsvc.NewNotesClient(conn).Unary(t.Context(), &testsvc.Note{Data: make([]byte, 100<<10)}); err != nil {
						t.Error(err)
					}
				})
			}
			calls.Wait()
			if n := arrived.Load(); n != pollers {
				t.Errorf("%d pollers delivered a chunk, want %d", n, pollers)
			}
		})
	}
}

func TestMemlockBoundsPollers(t *testing.T) {
	for memlock, want := range map[int64]int32{8 * mib: 1, 600 * mib: 2} {
		near, far := devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{Memlock: memlock})
		var opened atomic.Int32
		far.Prepare = func(*verbstest.FakeDevice) error {
			opened.Add(1)
			return nil
		}
		address := serveNotes(t, rpc.Pollers(8), rpc.Transports(far.Devices.Transports()...))
		dialMany(t, 3, "rc://"+address+"?device=verbs", rpc.Transports(near.Devices.Transports()...))
		if got := opened.Load(); got != want {
			t.Errorf("a limit of %d MiB gave %d pollers, want %d", memlock/mib, got, want)
		}
	}
}
