package nictest

import (
	"context"
	"fmt"
	"math"
	"net"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
)

// A claimingServer tells its NIC where each request lies, and replies with 64 bytes.
type claimingServer struct {
	testsvc.UnimplementedBlocksServer
	nic *devicetest.NIC
}

func (s claimingServer) Swap(_ context.Context, req testsvc.BlockView) (*testsvc.Block, error) {
	s.nic.Device().Claim(req.Data())
	return &testsvc.Block{Data: req.Data()[:64]}, nil
}

// A cost is what one call asks of the two ends' NICs together.
type cost struct{ posts, completions, copied float64 }

// measure makes calls one after another, from memory of rpc.Alloc to a server that borrows. It
// returns the least cost of any round of them. Memory that is still being registered adds to a
// round's, as do the probes and resends that follow a stall of the machine, but nothing takes from it.
func measure(t *testing.T, transport string, size, calls, rounds int) cost {
	config := verbstest.Profiles[0].FakeConfig
	near, far := devicetest.NewNICs(t, config, config)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(rpc.BorrowRequests(), rpc.Transports(far.Devices.Transports()...))
	testsvc.RegisterBlocksServer(server, claimingServer{nic: far})
	go server.Serve(listener) //nolint:errcheck // Dial shows a failure
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	conn := dialMany(t, 1, transport+"://"+listener.Addr().String()+"?device=verbs", rpc.Transports(near.Devices.Transports()...))[0]
	payload := rpc.Alloc(size)
	defer payload.Release()

	count := func(n *verbstest.Counters, sign int) {
		n.Add(near.Counters(), sign)
		n.Add(far.Counters(), sign)
	}
	least := cost{math.Inf(1), math.Inf(1), math.Inf(1)}
	for range rounds {
		var n verbstest.Counters
		count(&n, -1)
		for range calls {
			if _, err := testsvc.NewBlocksClient(conn).Swap(t.Context(), &testsvc.Block{Data: payload.Bytes()}); err != nil {
				t.Fatal(err)
			}
			near.Device().Claim(payload.Bytes())
		}
		count(&n, 1)
		each := func(n int) float64 { return float64(n) / float64(calls) }
		least = cost{min(least.posts, each(n.Posts)), min(least.completions, each(n.Completions)), min(least.copied, each(n.Copied))}
	}
	return least
}

func TestCostOfACall(t *testing.T) {
	if heap.Poisons {
		t.Skip("under the race detector every call is slow enough to draw probes")
	}
	for _, c := range []struct {
		transport           string
		size, calls, rounds int
		most                cost
	}{
		// Each bound is short of a completion for every send, or of one more copy.
		{"rc", 64, 128, 6, cost{3, 3, 600}},
		{"rc", mib, 2, 16, cost{12, 18, 128 << 10}},
		{"ud", 64, 128, 6, cost{3.5, 3.5, 900}},
		{"ud", mib, 2, 16, cost{100, 400, 1.5 * mib}},
	} {
		t.Run(fmt.Sprint(c.transport, "/", c.size), func(t *testing.T) {
			got := measure(t, c.transport, c.size, c.calls, c.rounds)
			t.Logf("%.2f posts, %.2f completions, %.0f bytes copied", got.posts, got.completions, got.copied)
			if got.posts > c.most.posts || got.completions > c.most.completions || got.copied > c.most.copied {
				t.Errorf("want at most %+v", c.most)
			}
		})
	}
}
