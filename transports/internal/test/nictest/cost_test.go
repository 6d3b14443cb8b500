package nictest

import (
	"context"
	"fmt"
	"net"
	"testing"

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

// measure makes calls one after another, from memory of rpc.Alloc to a server that borrows.
func measure(t *testing.T, transport string, size, calls int) cost {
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

	var n verbstest.Counters
	for _, sign := range []int{-1, 1} { // the first round warms the connection up
		for range calls {
			if _, err := testsvc.NewBlocksClient(conn).Swap(t.Context(), &testsvc.Block{Data: payload.Bytes()}); err != nil {
				t.Fatal(err)
			}
			near.Device().Claim(payload.Bytes())
		}
		n.Add(near.Counters(), sign)
		n.Add(far.Counters(), sign)
	}
	return cost{float64(n.Posts) / float64(calls), float64(n.Completions) / float64(calls), float64(n.Copied) / float64(calls)}
}

func TestCostOfACall(t *testing.T) {
	for _, c := range []struct {
		transport   string
		size, calls int
		most        cost
	}{
		// A slow machine adds completions, acknowledgements and resends. Each bound is still
		// short of a completion for every send, or of one more copy.
		{"rc", 64, 1000, cost{3, 3, 600}},
		{"rc", mib, 20, cost{12, 18, 128 << 10}},
		{"ud", 64, 1000, cost{3.5, 3.5, 900}},
		{"ud", mib, 20, cost{100, 400, 1.5 * mib}},
	} {
		t.Run(fmt.Sprint(c.transport, "/", c.size), func(t *testing.T) {
			got := measure(t, c.transport, c.size, c.calls)
			t.Logf("%.2f posts, %.2f completions, %.0f bytes copied", got.posts, got.completions, got.copied)
			if got.posts > c.most.posts || got.completions > c.most.completions || got.copied > c.most.copied {
				t.Errorf("want at most %+v", c.most)
			}
		})
	}
}
