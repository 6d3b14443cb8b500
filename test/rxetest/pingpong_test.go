//go:build rxe

package rxetest

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	pingpongRounds = 20
	pingpongPort   = 18515
	// pingpongPSN makes the soft device's numbers wrap.
	pingpongPSN = 1<<24 - 30
	// patience bounds each wait for the guest.
	patience = time.Minute
)

// A match is one run of ibv_rc_pingpong against the soft device.
type match struct {
	name       string
	softServes bool
	size, mtu  int
	faults     netem.Faults
}

var matches = []match{
	{name: "SoftClient", size: 70001, mtu: 4096},
	{name: "SoftServer", softServes: true, size: 70001, mtu: 4096},
	{name: "SmallMTU", size: 4096, mtu: 256},
	{name: "Faults", softServes: true, size: 30002, mtu: 1024,
		faults: netem.Faults{Seed: 1, Loss: 0.02, Duplicate: 0.01, Reorder: 0.01, Mark: 0.01}},
}

func TestPingpong(t *testing.T) {
	if side() == "host" {
		playMatches(t)
		return
	}
	program := testutil.Program(t, "ibv_rc_pingpong", "ibverbs-utils")
	var script strings.Builder
	for i, m := range matches {
		// GID 1 is the IPv4 address; -e sleeps between completions.
		fmt.Fprintf(&script, "%s -d rxe0 -g 1 -e -n %d -s %d -m %d -p %d", program, pingpongRounds, m.size, m.mtu, pingpongPort+i)
		if m.softServes {
			fmt.Fprint(&script, " ", hostIP)
		}
		script.WriteString("\n")
	}
	out := runGuest(t, script.String(), "--host", again(t, "host"))
	if n := strings.Count(out, fmt.Sprintf("%d iters in", pingpongRounds)); n != len(matches) {
		t.Errorf("ibv_rc_pingpong finished %d times, want %d", n, len(matches))
	}
}

func playMatches(t *testing.T) {
	// ibv_rc_pingpong dials only once, so every listener opens before the first
	// match, in which it is the server.
	listeners := make([]*net.TCPListener, len(matches))
	for i, m := range matches {
		if m.softServes {
			var err error
			listeners[i], err = net.ListenTCP("tcp", &net.TCPAddr{IP: hostIP.AsSlice(), Port: pingpongPort + i})
			must(t, err)
			defer listeners[i].Close()
		}
	}
	for i, m := range matches {
		passed := t.Run(m.name, func(t *testing.T) {
			var conn net.Conn
			var err error
			if m.softServes {
				must(t, listeners[i].SetDeadline(time.Now().Add(patience)))
				conn, err = listeners[i].Accept()
			} else {
				conn, err = dialPatiently(netip.AddrPortFrom(guestIP, uint16(pingpongPort+i)))
			}
			must(t, err)
			defer conn.Close()
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			p := newPlayer(t, m)
			p.meet(conn)
			p.play()
		})
		if !passed {
			return
		}
	}
}

func dialPatiently(addr netip.AddrPort) (net.Conn, error) {
	for limit := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.DialTimeout("tcp", addr.String(), patience)
		if err == nil || time.Now().After(limit) {
			return conn, err
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A player is the soft device's end of a match.
type player struct {
	match
	t        *testing.T
	injector *netem.Injector
	device   *softroce.Device
	cq       verbs.CQ
	qp       verbs.QP
	start    time.Time

	inbox          []byte
	sent, received int
}

func newPlayer(t *testing.T, m match) *player {
	wire, err := softroce.Listen(netip.AddrPortFrom(hostIP, verbs.RoCEPort))
	must(t, err)
	p := &player{match: m, t: t, injector: netem.New(m.faults), start: time.Now(), inbox: make([]byte, m.size)}
	p.device = softroce.New(p.injector.Wrap(wire), rand.NewPCG(uint64(m.size), uint64(m.mtu)))
	t.Cleanup(func() { must(t, p.device.Close()) })
	p.cq, err = p.device.NewCQ(4)
	must(t, err)
	p.qp, err = p.device.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: p.cq, Limits: verbs.Limits{SendDepth: 2, RecvDepth: 2}})
	must(t, err)
	return p
}

// meet exchanges addresses as ibv_rc_pingpong does: the client's, the server's,
// and then "done" from the client, each as a C string.
func (p *player) meet(conn net.Conn) {
	t := p.t
	own := fmt.Sprintf("0000:%06x:%06x:%x\x00", p.qp.Num(), pingpongPSN, hostIP.As16())
	write := func(s string) {
		_, err := io.WriteString(conn, s)
		must(t, err)
	}
	read := func(n int) string {
		b := make([]byte, n)
		_, err := io.ReadFull(conn, b)
		must(t, err)
		return string(b)
	}
	const done = "done\x00"
	var peer string
	if p.softServes {
		peer = read(len(own))
		write(own)
		read(len(done))
	} else {
		write(own)
		peer = read(len(own))
		write(done)
	}

	c := verbs.Connection{SendPSN: pingpongPSN, MTU: p.mtu, Retries: verbs.Forever, RNRRetries: verbs.Forever}
	var lid uint16
	var gid []byte
	_, err := fmt.Sscanf(peer, "%x:%x:%x:%32x", &lid, &c.RemoteQP, &c.RecvPSN, &gid)
	must(t, err)
	c.Remote.GID, _ = netip.AddrFromSlice(gid)
	c.Remote.UDPPort = verbs.RoCEPort
	must(t, p.qp.Connect(c))
}

// play checks every byte in both directions: ibv_rc_pingpong sends from the
// buffer that it receives into, and so echoes.
func (p *player) play() {
	t, random := p.t, rand.NewChaCha8([32]byte{})
	message := bytes.Repeat([]byte{0x7b}, p.size) // what its buffer starts with
	expect := func(n int) {
		p.await("a message", func() bool { return p.received == n })
		if !bytes.Equal(p.inbox, message) {
			t.Fatalf("message %d is not the echo of the one before", n)
		}
	}
	p.postRecv()
	for round := 1; round <= pingpongRounds; round++ {
		if round == pingpongRounds-1 {
			p.injector.Set(netem.Faults{}) // neither end stays to repeat its last ACK
		}
		if p.softServes {
			expect(round)
			p.postRecv()
		}
		message = make([]byte, p.size)
		_, _ = random.Read(message) // never fails
		_, err := p.qp.PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: message}}, Signaled: true}})
		must(t, err)
		if !p.softServes {
			expect(round)
			p.postRecv()
		}
		p.await("an acknowledgement", func() bool { return p.sent == round })
	}

	stats, counters, counts := p.qp.Stats(), p.device.Counters(), p.injector.Counts()
	t.Logf("%+v\n%+v\n%+v", stats, counters, counts)
	if counters != (softroce.Counters{}) {
		t.Errorf("the device dropped packets: %+v", counters)
	}
	if p.faults.Loss > 0 && (counts.LostData == 0 || stats.Retransmissions == 0) {
		t.Error("no loss was repaired")
	}
}

func (p *player) postRecv() {
	_, err := p.qp.PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: p.inbox}}})
	must(p.t, err)
}

// await drives the device until done.
func (p *player) await(what string, done func() bool) {
	var completions [4]verbs.Completion
	for limit := time.Now().Add(patience); !done(); {
		if time.Now().After(limit) {
			p.t.Fatalf("waited %v for %s: %+v, %+v", patience, what, p.qp.Stats(), p.device.Counters())
		}
		busy := p.device.Receive(p.now())
		p.device.Flush(p.now())
		n, err := p.cq.Poll(completions[:])
		must(p.t, err)
		for _, c := range completions[:n] {
			switch {
			case c.Status != verbs.Success || c.Received && c.Length != p.size:
				p.t.Fatalf("completion %+v, want success and %d bytes", c, p.size)
			case c.Received:
				p.received++
			default:
				p.sent++
			}
		}
		if !busy {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

func (p *player) now() cc.Time { return cc.Time(time.Second + time.Since(p.start)) }
