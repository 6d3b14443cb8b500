package group_test

import (
	"net"
	"net/netip"
	"runtime"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// serveBare starts a server with these options alone, and returns its address.
func serveBare(t *testing.T, opts ...rpc.ServerOption) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(opts...)
	testsvc.RegisterNotesServer(server, &replica{t: t})
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() { _ = server.Close(); serving.Wait() })
	return listener.Addr().String()
}

func TestAServerRelaysOnlyWhereItsOwnerExpects(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		scheme  string
		opts    []rpc.ServerOption
		allowed bool
	}{
		"for a writer on its machine":  {"shm://", nil, true},
		"for one that may be proxied":  {"tcp://", nil, false},
		"within its networks":          {"tcp://", []rpc.ServerOption{rpc.RelayTo(netip.MustParsePrefix("127.0.0.0/8"))}, true},
		"outside its networks":         {"shm://", []rpc.ServerOption{rpc.RelayTo(netip.MustParsePrefix("192.0.2.0/24"))}, false},
		"when it is to relay for none": {"shm://", []rpc.ServerOption{rpc.RelayTo()}, false},
	} {
		t.Run(name, func(t *testing.T) {
			if c.scheme == "shm://" && runtime.GOOS != "linux" {
				t.Skip("shm needs Linux")
			}
			g, err := rpc.DialGroup(t.Context(), []string{c.scheme + serveBare(t, c.opts...), c.scheme + serveBare(t)}, rpc.GroupMode(mcast.Chain), steady)
			if !c.allowed {
				wantCode(t, err, codes.Unavailable, "give its server rpc.RelayTo")
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			defer g.Close()
			if _, err := rpc.CallGroup[view](t.Context(), g, unary, &note{Data: content(0, mib)}); err != nil || g.Status().Mode != mcast.Chain {
				t.Errorf("the call gave %v, and the group is %+v", err, g.Status())
			}
		})
	}
}

// The proxy before the last member holds the chain's bytes back, and its connection's too.
func TestAChainGoesAroundAMemberThatHasStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	p := r.dialThroughProxy(mcast.Chain, hasty)
	r.call(1)
	p.stopped.Lock()
	for range 30 {
		r.call(mib, rpc.Quorum(2))
	}
	r.await(mcast.Chain, mcast.Shared, mcast.Shared, mcast.Unicast)
	p.stopped.Unlock()
	r.await(mcast.Chain, mcast.Shared, mcast.Shared, mcast.Shared)
	r.call(1)
	r.wantAll()
}
