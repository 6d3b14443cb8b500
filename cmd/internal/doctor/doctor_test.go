package doctor

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// healthy is a machine with nothing to fix.
func healthy() *Report {
	return &Report{
		Ports: []ibverbs.PortInfo{{
			Device: "mlx5_0", Number: 1, State: "ACTIVE", LinkLayer: "Ethernet", MTU: 4096, Rate: "100 Gb/sec (4X EDR)",
			GIDs:   []ibverbs.GID{{Index: 3, Address: netip.MustParseAddr("192.0.2.1"), RoCEv2: true, Netdev: "ens1"}},
			Errors: map[string]uint64{"np_cnp_sent": 7}, TrafficClass: 106, ClassOrigin: "the port sets none",
		}},
		UDP:        UDP{ReceiveBuffer: 8 << 20, SendBuffer: 4 << 20, Window: 2 << 20, GSO: true, GRO: true},
		Connection: Connection{Target: "host:7000", Summary: "rc on mlx5_0", TrafficClass: 160, ClassOrigin: "the client names it"},
	}
}

func TestDiagnose(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*Report)
		want   []string // the parts of the one problem, if there is one
	}{
		{"healthy", func(*Report) {}, nil},
		{"ample memlock", func(r *Report) { r.Memlock = new(int64(64 << 20)) }, nil},
		{"scarce memlock", func(r *Report) { r.Memlock = new(int64(8 << 20)) }, []string{"limit is 8 MiB", "ulimit -l"}},
		{"no device", func(r *Report) {
			r.Ports, r.NoPorts, r.Memlock = nil, "no device: load a driver", new(int64(64<<10))
			r.Connection.Skipped = []Skip{{"rc on an RDMA device", r.NoPorts}}
		}, []string{"load a driver"}},
		{"port down", func(r *Report) { r.Ports[0].Problem, r.Ports[0].MTU = "down: check the cable", 0 }, []string{"the cable"}},
		{"Ethernet MTU", func(r *Report) { r.Ports[0].MTU = 1024 }, []string{"MTU of 1024", "ip link set ens1 mtu 9000"}},
		{"InfiniBand MTU", func(r *Report) { r.Ports[0].MTU, r.Ports[0].LinkLayer = 2048, "InfiniBand" }, []string{"subnet manager"}},
		{"damage", func(r *Report) { r.Ports[0].Errors["symbol_error"] = 2 }, []string{"(symbol_error 2)", "cable"}},
		{"loss", func(r *Report) { r.Ports[0].Errors["packet_seq_err"] = 5 }, []string{"(packet_seq_err 5)", "PFC"}},
		{"receive buffer", func(r *Report) { r.UDP.Window = 104 << 10 }, []string{"104 KiB of 2 MiB", bufferFix}},
		{"send buffer", func(r *Report) { r.UDP.SendBuffer = 416 << 10 }, []string{"send buffer of 416 KiB", bufferFix}},
		{"no GSO", func(r *Report) { r.UDP.GSO = false }, []string{offloadFix}},
		{"no GRO", func(r *Report) { r.UDP.GRO = false }, []string{offloadFix}},
		{"no socket", func(r *Report) { r.UDP = UDP{Error: "denied"} }, []string{"denied", "loopback"}},
		{"fallback", func(r *Report) { r.Connection.Skipped = []Skip{{"rc on soft", "no answer"}} }, []string{"rc on soft: no answer"}},
		{"a server's controls", func(r *Report) { r.Connection.Error = "no\x1b[2J\nway" }, []string{"no [2J way"}},
		{"no connection", func(r *Report) { r.Connection.Error = "refused" }, []string{"refused"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := healthy()
			c.change(r)
			r.Problems = r.diagnose()
			if len(r.Problems) != min(len(c.want), 1) {
				t.Fatalf("problems: %q", r.Problems)
			}
			_, printed, _ := strings.Cut(r.String(), "Problems\n")
			for _, want := range c.want {
				if !strings.Contains(printed, want) {
					t.Errorf("%q is not in %q", want, printed)
				}
			}
		})
	}
}

func TestString(t *testing.T) {
	const want = `RDMA devices
  mlx5_0 port 1: ACTIVE, Ethernet, MTU 4096, 100 Gb/sec (4X EDR)
    GID 3: 192.0.2.1, RoCEv2, on ens1
    traffic class 106 (DSCP 26), since the port sets none
    error counters: np_cnp_sent 7
  locked memory: unlimited

Soft device
  UDP buffers: receive 8 MiB, send 4 MiB, for a window of 2 MiB
  offloads: GSO on, GRO on

Connection to host:7000
  rc on mlx5_0
  traffic class 160 (DSCP 40), since the client names it

Problems
  none
`
	if got := healthy().String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestExamineOwnServer(t *testing.T) {
	r := Examine(t.Context(), "")
	if c := r.Connection; !r.Works() || !c.Own || c.Transport == "" || r.UDP.Window == 0 || r.UDP.SendBuffer == 0 {
		t.Error(r)
	}
	if (len(r.Ports) == 0) != (r.NoPorts != "") {
		t.Errorf("%d ports, and the reason for none is %q", len(r.Ports), r.NoPorts)
	}
}

func TestExamineTarget(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(rpc.Device("soft"))
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	address := listener.Addr().String()

	// Whatever this machine has, that server leaves it the soft device.
	r := Examine(t.Context(), "ud://"+address+"?recovery=gbn&tclass=96")
	if c := r.Connection; c.Own || c.Transport != "ud" || c.Device != "soft" || c.Recovery != "gbn" || c.TrafficClass != 96 ||
		len(c.Skipped) != 1 || c.Skipped[0].Way != "ud on an RDMA device" {
		t.Error(r)
	}

	fails := func(target, want string) {
		t.Helper()
		if r := Examine(t.Context(), target); r.Works() || !strings.Contains(r.String(), want) {
			t.Errorf("%s: want a failure with %q, got\n%v", target, want, r)
		}
	}
	fails("no-port", "must be host:port")
	fails(address+"?device=absent0", "rc on absent0: ")
	// Nothing listens on the port of an open connection, and no other program is given it.
	held, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	fails(held.LocalAddr().String(), "that the server runs")
}
