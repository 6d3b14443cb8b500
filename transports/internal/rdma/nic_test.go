package rdma_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A pair is a client and a server with fake NICs.
type pair struct {
	*conntest.Server
	near, far *devicetest.NIC
}

func newPair(t *testing.T, near, far verbstest.FakeConfig) (p pair) {
	p.near, p.far = devicetest.NewNICs(t, near, far)
	p.Server = conntest.Listen(t, auto.Config{Transports: p.far.Devices.Transports()})
	return p
}

func (p pair) connect(target string) (client, server *conntest.End) {
	parsed, err := auto.ParseTarget(fmt.Sprintf(target, p.Address), auto.Config{})
	if err != nil {
		panic(err)
	}
	parsed.Device, parsed.Transports = transports.AnyHardware, p.near.Devices.Transports()
	return p.Connect(parsed)
}

var modest = verbstest.FakeConfig{Memlock: 8 << 20}

func TestCommandsHoldUpNobodyElse(t *testing.T) {
	for _, c := range []struct {
		first, second string
		op            verbstest.Op
	}{
		{"ud", "rc", verbstest.OpNewSRQ}, {"rc", "rc", verbstest.OpNewQP}, {"rc", "rc", verbstest.OpConnect},
		{"rc", "rc", verbstest.OpAbort}, {"rc", "rc", verbstest.OpClose},
		{"rc", "ud", verbstest.OpNewCQ}, {"rc", "ud", verbstest.OpNewQP}, {"ud", "ud", verbstest.OpNewRoute},
	} {
		t.Run(fmt.Sprint(c.second, "/", c.op), func(t *testing.T) {
			p := newPair(t, modest, modest)
			client, server := p.connect(c.first + "://%s")
			var served atomic.Bool
			p.far.Device().During(c.op, func() {
				conntest.Call(client, server, 64)
				served.Store(true)
			})
			dialled, accepted := p.connect(c.second + "://%s")
			accepted.Close()
			dialled.Close()
			if !served.Load() {
				t.Error("no call was served during the command")
			}
		})
	}
}

func TestPoolGrowsOffThePoller(t *testing.T) {
	const size = 20 << 20
	p := newPair(t, modest, verbstest.FakeConfig{})
	client, server := p.connect("rc://%s")
	before, served := server.Link.Stats().Registered, make(chan struct{})
	p.far.Device().During(verbstest.OpRegister, func() {
		conntest.Call(client, server, 64)
		close(served)
	})
	server.Poller.Do(func() { server.Poller.Alloc(size).Release() })
	<-served
	testutil.Eventually(t, "the pool to grow", func() bool { return server.Link.Stats().Registered > before })
	b := server.Poller.Alloc(size)
	defer b.Release()
	if held := server.Link.Stats().RegisteredHeld; held < size {
		t.Errorf("a message of %d bytes would not land in the pool, of which %d are held", size, held)
	}
}

func TestChangedPortIsOpenedAnew(t *testing.T) {
	p := newPair(t, modest, modest)
	client, server := p.connect("rc://%s")
	first := p.far.Device()
	first.Raise(verbs.Event{Kind: verbs.PortChanged})
	conntest.Call(client, server, 64)
	conntest.Call(client, server, 64) // a turn that began before the event may have delivered the first
	later, accepted := p.connect("rc://%s")
	conntest.Call(later, accepted, 64)
	conntest.Call(client, server, 64)
	if p.far.Device() == first {
		t.Error("a new connection was given the port's old address")
	}
}

func TestTrafficClass(t *testing.T) {
	near, far := modest, modest
	near.TrafficClass, far.TrafficClass = 106, 162
	p := newPair(t, near, far)
	for target, want := range map[string][2]uint8{
		"rc://%s":           {106, 162},
		"ud://%s?tclass=96": {96, 96},
		"rc://%s?tclass=0":  {verbs.BestEffort, verbs.BestEffort},
	} {
		client, server := p.connect(target)
		if got := [2]uint8{client.Info().TrafficClass, server.Info().TrafficClass}; got != want || client.Info().ClassOrigin == "" {
			t.Errorf("%s has the classes %v because %q, want %v", target, got, client.Info().ClassOrigin, want)
		}
	}
}
