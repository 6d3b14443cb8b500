package rpctest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Group is several servers and a switch on loopback, for a test of group calls.
// Members are numbered from 0. Its methods belong on the test's goroutine.
//
//	members := rpctest.NewGroup(t, 3, func(i int, srv *rpc.Server) { chunk.RegisterChunksServer(srv, stores[i]) })
//	client := chunk.NewChunksGroupClient(members.Dial("rc"))
//	members.Kill(2)
type Group struct {
	t       TB
	members []*Server
	setUp   func(member int, srv *rpc.Server)
	opts    []rpc.ServerOption
	sw      *mcast.Switch
}

// NewGroup starts n servers, and calls setUp to register each one's services, again
// whenever it restarts. All is closed when the test ends.
func NewGroup(t TB, n int, setUp func(member int, srv *rpc.Server), opts ...rpc.ServerOption) *Group {
	t.Helper()
	g, seed := &Group{t: t, setUp: setUp, opts: opts}, seedFor(t)
	for i := range n {
		g.members = append(g.members, newServer(t, seed+uint64(i)))
		listener := listen(t, "127.0.0.1:0")
		holdPort(t, listener)
		g.start(i, listener)
	}
	const attempts = 16
	var err error
	for attempt := 0; g.sw == nil && attempt < attempts; attempt++ {
		g.sw, err = listenSwitch(t)
	}
	if err != nil {
		t.Fatalf("rpctest: %v", err)
	}
	t.Cleanup(g.KillSwitch)
	return g
}

// listenSwitch starts a switch on a port that stays free while it is down. That is below the ports
// that the kernel gives out. It is even, and holding the next keeps other tests' groups off it.
func listenSwitch(t TB) (*mcast.Switch, error) {
	const lowest, pairs = 18000, 1000
	port := lowest + 2*rand.IntN(pairs)
	reservation, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+1))
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = reservation.Close() })
	return mcast.ListenSwitch(fmt.Sprint("127.0.0.1:", port), mcast.SwitchConfig{})
}

// holdPort keeps a connection to a member's port open until the test ends. The kernel then gives
// that port to no other socket while the member is down, and still lets it listen there again.
func holdPort(t TB, listener net.Listener) {
	t.Helper()
	hold := func(conn net.Conn, err error) {
		if err != nil {
			_ = listener.Close() // nobody serves it yet
			t.Fatalf("rpctest: %v", err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	hold(net.Dial("tcp", listener.Addr().String()))
	hold(listener.Accept())
}

func (g *Group) start(i int, listener net.Listener) {
	g.t.Helper()
	s := g.members[i]
	own := []rpc.ServerOption{rpc.InterceptUnary(s.gate.intercept), rpc.RelayTo(netip.MustParsePrefix("127.0.0.1/32"))}
	s.start(listener, slices.Concat(own, g.opts), func(srv *rpc.Server) { g.setUp(i, srv) })
}

// Member returns a member's server, whose faults and counts outlast its restarts.
func (g *Group) Member(i int) *Server { return g.members[i] }

// Switch returns the switch, until it is restarted.
func (g *Group) Switch() *mcast.Switch { return g.sw }

// Targets returns the members' targets for a transport.
func (g *Group) Targets(transport string) (targets []string) {
	for _, s := range g.members {
		targets = append(targets, s.Target(transport))
	}
	return targets
}

// Dial connects to the members over a transport and by way of the switch, unless
// [rpc.GroupMode] says otherwise, or fails the test. The group is closed when the
// test ends.
func (g *Group) Dial(transport string, opts ...rpc.GroupOption) *rpc.Group {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	group, err := rpc.DialGroup(ctx, g.Targets(transport), append([]rpc.GroupOption{rpc.Switch(g.sw.Addr().String())}, opts...)...)
	if err != nil {
		g.t.Fatalf("rpctest: %v", err)
	}
	g.t.Cleanup(func() { _ = group.Close() })
	return group
}

// SetFaults gives every member these faults, which each draws on its own.
func (g *Group) SetFaults(f Faults) {
	g.t.Helper()
	for _, s := range g.members {
		s.SetFaults(f)
	}
}

// Pause stops a member as SIGSTOP would: it takes no packet of rc or ud and starts no unary
// handler, and its connections stay open.
func (g *Group) Pause(i int) { g.members[i].gate.shut() }

// Resume lets a paused member go on.
func (g *Group) Resume(i int) { g.members[i].gate.open() }

// Kill closes a member's server, and its connections with it.
func (g *Group) Kill(i int) { g.members[i].stop() }

// Restart gives a member a new server on the same address, killing any that it has. A
// group that has made calls keeps it out until [rpc.Group.Admit], unless it is commutative.
func (g *Group) Restart(i int) {
	g.t.Helper()
	g.Kill(i)
	g.start(i, listen(g.t, g.members[i].address))
}

// KillSwitch closes the switch.
func (g *Group) KillSwitch() {
	if err := g.sw.Close(); err != nil {
		g.t.Errorf("rpctest: %v", err)
	}
}

// RestartSwitch starts a new switch on the same address, killing any that there is.
func (g *Group) RestartSwitch() {
	g.t.Helper()
	g.KillSwitch()
	sw, err := mcast.ListenSwitch(g.sw.Addr().String(), mcast.SwitchConfig{})
	if err != nil {
		g.t.Fatalf("rpctest: %v", err)
	}
	g.sw = sw
}
