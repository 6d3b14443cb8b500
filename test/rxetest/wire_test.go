//go:build rxe

package rxetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/rxetest/internal/echo"
)

const (
	echoPort = 7000
	turnPort = 7001
)

// echoSizes are of one packet, of several, of one chunk and of many. They make
// about 1,300 packets each way, of which 1% loss spares all once in 400,000 runs.
var echoSizes = []int{0, 1, 4000, 12345, 100_003, 1 << 20, 4<<20 + 1}

// A pairing is one connection between the soft device and rxe.
type pairing struct {
	transport, controller, recovery string
	ipv6                            bool
}

var pairings = []pairing{
	{"rc", "adaptive", "gbn", false},
	{"rc", "timely", "gbn", true},
	{"ud", "adaptive", "rack", false},
	{"ud", "timely", "gbn", true},
}

// An end is one side of the link.
type end struct {
	address, ipv6 netip.Addr
	device        string
}

var hostEnd, guestEnd = end{hostIP, hostIPv6, "soft"}, end{guestIP, guestIPv6, "rxe0"}

func TestWire(t *testing.T)         { testWire(t, 0) }
func TestWireWithLoss(t *testing.T) { testWire(t, 0.01) }

// testWire has rxe call a server on the soft device, and then the reverse.
func testWire(t *testing.T, loss float64) {
	if side() == "" {
		out := runGuest(t, again(t, "guest"), "--host", again(t, "host"), "--loss", fmt.Sprint(loss))
		mustPass(t, out, t.Name()+"/FromRXE", t.Name()+"/FromSoft")
		if loss == 0 {
			mustPass(t, out, t.Name()+"/Outage")
		}
		return
	}
	// A TCP connection passes the turn to call: each side shuts its half when done.
	var turn net.Conn
	if side() == "host" {
		serveEcho(t, hostEnd)
		turn = acceptTurn(t)
		awaitTurn(t, turn)
		t.Run("FromSoft", func(t *testing.T) { callPairings(t, hostEnd, guestEnd, loss > 0) })
		if loss == 0 {
			t.Run("Outage", testOutage)
		}
		passTurn(t, turn)
		return
	}
	serveEcho(t, guestEnd)
	turn = dialTurn(t)
	t.Run("FromRXE", func(t *testing.T) { callPairings(t, guestEnd, hostEnd, loss > 0) })
	passTurn(t, turn)
	awaitTurn(t, turn)
}

func callPairings(t *testing.T, from, to end, lossy bool) {
	for _, p := range pairings {
		t.Run(strings.Join([]string{p.transport, p.controller, p.recovery}, ","), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			address := to.address
			if p.ipv6 {
				address = to.ipv6
			}
			conn, err := rpc.Dial(ctx, fmt.Sprintf("%s://%v?device=%s&cc=%s&recovery=%s",
				p.transport, netip.AddrPortFrom(address, echoPort), from.device, p.controller, p.recovery))
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			info := conn.Info()
			if got := (pairing{info.Transport, info.Controller, info.Recovery, p.ipv6}); got != p || info.TrafficClass != 106 ||
				info.Device != from.device || info.PeerDevice != to.device || info.MTU != 4096 {
				t.Fatalf("the connection is %v", info)
			}

			var calls sync.WaitGroup
			for _, size := range echoSizes {
				calls.Go(func() { checkEcho(ctx, t, conn, size) })
			}
			calls.Wait()

			stats := conn.Stats()
			t.Logf("%+v", stats)
			// With rc on rxe, these come from the controller that paces its chunks.
			if stats.RTT == 0 || stats.Window == 0 {
				t.Error("no controller saw the traffic")
			}
			kernelResends := p.transport == "rc" && from == guestEnd
			if lossy && !kernelResends && stats.Retransmissions == 0 {
				t.Error("nothing was resent, so the link lost nothing")
			}
		})
	}
}

func seeded(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data) // it never fails
	return data
}

func checkEcho(ctx context.Context, t *testing.T, conn *rpc.Conn, size int) {
	data := seeded(size)
	reply, err := echo.NewBenchClient(conn).Call(ctx, &echo.Payload{Data: data})
	if err != nil {
		t.Errorf("%d bytes: %v", size, err)
	} else if !bytes.Equal(reply.Data(), data) {
		t.Errorf("%d bytes came back changed", size)
	}
}

type mirror struct{}

func (mirror) Call(_ context.Context, req echo.PayloadView) (*echo.Payload, error) {
	return &echo.Payload{Data: req.Data()}, nil
}

func serveEcho(t *testing.T, on end) {
	serve(t, on, func(server *rpc.Server) { echo.RegisterBenchServer(server, mirror{}) })
}

func serve(t *testing.T, on end, register func(*rpc.Server)) {
	listener, err := net.Listen("tcp", fmt.Sprint(":", echoPort)) // the link is the only network
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(rpc.Device(on.device))
	register(server)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Close() // Serve reports what went wrong
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
}

var turnAddress = netip.AddrPortFrom(hostIP, turnPort).String()

// acceptTurn and awaitTurn have no deadline but that of the whole run.
func acceptTurn(t *testing.T) net.Conn {
	listener, err := net.Listen("tcp", turnAddress)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	turn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	return turn
}

func dialTurn(t *testing.T) net.Conn {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		turn, err := net.DialTimeout("tcp", turnAddress, patience)
		if err == nil {
			return turn
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func passTurn(t *testing.T, turn net.Conn) {
	if err := turn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
}

func awaitTurn(t *testing.T, turn net.Conn) {
	if _, err := io.ReadAll(turn); err != nil {
		t.Fatal(err)
	}
}
