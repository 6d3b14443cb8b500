package nattest

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// A relay translates as a NAT that both maps ports and masquerades: each end sees
// only the relay's addresses.
type relay struct {
	tcp   net.Listener
	outer *net.UDPConn
	// packets counts what came to the outer UDP port, and keepalives the binding requests that check nothing.
	packets, keepalives atomic.Int64
	// mute drops what comes from the server.
	mute atomic.Bool
	// era counts the times that the relay has forgotten its UDP mappings.
	era atomic.Int64
}

func newRelay(t *testing.T, tcpHost, udpHost string) *relay {
	need(t, tcpHost)
	need(t, udpHost)
	r := &relay{
		tcp:   must(net.Listen("tcp", net.JoinHostPort(tcpHost, "0"))),
		outer: must(net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(udpHost)})),
	}
	_ = r.outer.SetReadBuffer(4 << 20) // what overflows is resent
	t.Cleanup(func() { _, _ = r.tcp.Close(), r.outer.Close() })
	return r
}

func (r *relay) udp() netip.AddrPort { return r.outer.LocalAddr().(*net.UDPAddr).AddrPort() }

// forward relays to a server until the test ends.
func (r *relay) forward(t *testing.T, tcp netip.AddrPort, udpPort int) {
	var running sync.WaitGroup
	running.Go(func() {
		for {
			near, err := r.tcp.Accept()
			if err != nil {
				return
			}
			far := must(net.Dial("tcp", tcp.String()))
			pipe := func(to, from net.Conn) {
				_, _ = io.Copy(to, from)
				_, _ = to.Close(), from.Close()
			}
			go pipe(near, far)
			go pipe(far, near)
		}
	})
	running.Go(func() { r.forwardUDP(netip.AddrPortFrom(tcp.Addr(), uint16(udpPort))) })
	t.Cleanup(func() {
		_, _ = r.tcp.Close(), r.outer.Close()
		running.Wait()
	})
}

func (r *relay) forwardUDP(server netip.AddrPort) {
	mappings := map[netip.AddrPort]*net.UDPConn{}
	for b, era := make([]byte, 1<<16), int64(0); ; {
		n, client, err := r.outer.ReadFromUDPAddrPort(b)
		if err != nil {
			return
		}
		if era != r.era.Load() {
			era = r.era.Load()
			clear(mappings)
		}
		r.packets.Add(1)
		if roce.Opcode(b[0]) == roce.BindingRequest && roce.ParseBinding(b[roce.BTHSize:]).Value == 0 {
			r.keepalives.Add(1)
		}
		if mappings[client] == nil {
			inner := must(net.ListenUDP("udp", &net.UDPAddr{IP: server.Addr().AsSlice()}))
			defer inner.Close()
			_ = inner.SetReadBuffer(4 << 20)
			mappings[client] = inner
			go r.returnUDP(inner, client, era)
		}
		_, _ = mappings[client].WriteToUDPAddrPort(b[:n], server)
	}
}

func (r *relay) returnUDP(inner *net.UDPConn, client netip.AddrPort, era int64) {
	for b := make([]byte, 1<<16); ; {
		n, err := inner.Read(b)
		if err != nil {
			return
		}
		if !r.mute.Load() && era == r.era.Load() {
			_, _ = r.outer.WriteToUDPAddrPort(b[:n], client)
		}
	}
}

// freePort returns a free UDP port below the ephemeral ones, where no other test's
// socket will take it meanwhile.
func freePort(t *testing.T, host string) int {
	for range 1000 {
		port := 20000 + int(lastPort.Add(1))%10000
		if socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(host), Port: port}); err == nil {
			_ = socket.Close()
			return port
		}
	}
	t.Fatal("no UDP port is free")
	return 0
}

// lastPort starts differently in each process, since several may run the tests.
var lastPort = func() *atomic.Int64 {
	var n atomic.Int64
	n.Store(int64(os.Getpid()) * 101)
	return &n
}()
