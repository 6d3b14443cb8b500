package nattest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/rc"
)

const (
	home4, home6 = "127.0.0.1", "::1"
	elsewhere    = "127.0.0.2"
)

// behind starts a server that advertises the relay, and returns its own address.
func behind(t *testing.T, r *relay, host, advertised string, opts ...rpc.ServerOption) netip.AddrPort {
	need(t, host)
	port := freePort(t, host)
	address := serve(t, net.JoinHostPort(host, "0"), append(opts, rpc.UDPPort(port), rpc.Advertise(advertised))...)
	r.forward(t, address, port)
	return address
}

func onlyPort(r *relay) string { return fmt.Sprintf(":%d", r.udp().Port()) }

func on(devices *rdma.Devices) rpc.Option {
	return rpc.Transports(devices.Transports()...)
}

func TestThroughARelay(t *testing.T) {
	for _, c := range []struct{ outer, inner string }{{home4, home4}, {home6, home6}, {home4, home6}} {
		t.Run(c.outer+" to "+c.inner, func(t *testing.T) {
			r := newRelay(t, c.outer, c.outer)
			own := behind(t, r, c.inner, onlyPort(r))
			for _, transport := range softTransports {
				connect(t, transport, own)
			}
			if n := r.packets.Load(); n > 0 {
				t.Errorf("clients that dialled the server itself sent %d packets to the advertised port", n)
			}
			for _, transport := range softTransports {
				before := r.packets.Load()
				connect(t, transport, r.tcp.Addr())
				if n := r.packets.Load() - before; n < 150 {
					t.Errorf("only %d of %s's packets went through the relay", n, transport)
				}
			}
		})
	}
}

func TestThroughARelayWithTLSAndFaults(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	r := newRelay(t, home4, home4)
	behind(t, r, home4, r.udp().String(), rpc.TLS(serverTLS))
	injector := netem.New(netem.Faults{Seed: 1, Loss: 0.02, Duplicate: 0.02, Reorder: 0.02, Corrupt: 0.02, Trim: 0.02})
	for _, transport := range softTransports {
		connect(t, transport, r.tcp.Addr(), rpc.TLS(clientTLS), rpc.Recovery("dcp"), on(&rdma.Devices{Wire: injector.Wrap}))
	}
	if n := injector.Counts(); n.Corrupted == 0 || n.Lost == 0 {
		t.Errorf("some kind of fault never happened: %+v", n)
	}
}

func TestAnotherHostNeedsTheClientsLeave(t *testing.T) {
	r := newRelay(t, home4, elsewhere)
	behind(t, r, home4, r.udp().String())
	for _, transport := range softTransports {
		_, err := dial(t, transport, r.tcp.Addr(), rpc.AllowAdvertised(netip.MustParsePrefix("127.0.0.4/30")))
		if err == nil || !strings.Contains(err.Error(), "rpc.AllowAdvertised") {
			t.Errorf("%s: got %v", transport, err)
		}
	}
	if n := r.packets.Load(); n > 0 {
		t.Errorf("a server aimed %d packets at a host that was not dialled", n)
	}
	for _, transport := range softTransports {
		connect(t, transport, r.tcp.Addr(), rpc.AllowAdvertised(netip.PrefixFrom(r.udp().Addr(), 32)))
	}
}

// impatient is rc for a test in which no answer can come.
type impatient struct{ rc.Transport }

func (i impatient) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	s.ProbeTimeout = time.Millisecond
	return i.Transport.Dial(ctx, s)
}

func TestAnUnansweredBindingRequestNamesTheFix(t *testing.T) {
	r := newRelay(t, home4, home4)
	r.mute.Store(true)
	behind(t, r, home4, onlyPort(r))
	if info := connect(t, "auto", r.tcp.Addr()).Info(); info.Transport == "shm" || info.Device == "soft" {
		t.Errorf("auto got %v", info)
	}
	_, err := dial(t, "rc", r.tcp.Addr(), rpc.Transports(impatient{}))
	if !errors.Is(err, transports.ErrDeadPath) || !strings.Contains(err.Error(), "rpc.Advertise") {
		t.Errorf("the soft device failed with %v", err)
	}
}

func TestIdleMappingsAreKept(t *testing.T) {
	r := newRelay(t, home4, home4)
	behind(t, r, home4, onlyPort(r))
	conn := connect(t, "rc", r.tcp.Addr(), on(&rdma.Devices{KeepMapping: time.Millisecond}))
	before := r.keepalives.Load()
	testutil.Eventually(t, "binding requests on an idle connection", func() bool { return r.keepalives.Load() > before+3 })
	call(t, conn)
}

func TestAConnectionOutlivesItsMapping(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	r := newRelay(t, home4, home4)
	behind(t, r, home4, onlyPort(r), rpc.TLS(serverTLS))
	conns := []*rpc.Conn{connect(t, "rc", r.tcp.Addr(), rpc.TLS(clientTLS)), connect(t, "ud", r.tcp.Addr(), rpc.TLS(clientTLS))}
	for range 2 {
		r.era.Add(1)
		for _, conn := range conns {
			call(t, conn)
		}
	}
}

func TestAFixedPortIsSharedAndItsLossExplained(t *testing.T) {
	port := freePort(t, home4)
	taken := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(home4), Port: port}))
	address := serve(t, home4+":0", rpc.UDPPort(port))
	if _, err := dial(t, "rc", address); err == nil || !strings.Contains(err.Error(), fmt.Sprintf(":%d is taken", port)) {
		t.Errorf("got %v", err)
	}
	_ = taken.Close()
	own := freePort(t, home4)
	for _, transport := range []string{"rc", "ud", "rc", "tcp"} {
		connect(t, transport, address, rpc.UDPPort(own))
	}
	for _, port := range []int{port, own} {
		if socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(home4), Port: port}); err == nil {
			_ = socket.Close()
			t.Errorf("port %d is not in use", port)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	refused := func(want string, opts ...rpc.ServerOption) {
		t.Helper()
		err := rpc.NewServer(opts...).Serve(must(net.Listen("tcp", home4+":0")))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
	refused("1 to 65535", rpc.UDPPort(1<<16))
	refused("set UDPPort", rpc.Advertise(":7000"))
	for _, address := range []string{"7000", ":0", ":70000", "host:7000", "0.0.0.0:7000", "224.0.0.1:7000", "::1:7000"} {
		refused("IP:port or :port", rpc.UDPPort(7000), rpc.Advertise(address))
	}
}

func TestIPv6(t *testing.T) {
	need(t, home6)
	clientTLS, serverTLS := certs.New().Mutual()
	plain, sealed := serve(t, "[::1]:0"), serve(t, "[::1]:0", rpc.TLS(serverTLS))
	for _, transport := range []string{"rc", "ud", "tcp"} {
		for _, conn := range []*rpc.Conn{connect(t, transport, plain), connect(t, transport, sealed, rpc.TLS(clientTLS))} {
			if info := conn.Info(); info.Transport != transport || !strings.HasPrefix(info.Peer.String(), "[::1]") {
				t.Errorf("%s gave %v to %v", transport, info, info.Peer)
			}
		}
	}
}
