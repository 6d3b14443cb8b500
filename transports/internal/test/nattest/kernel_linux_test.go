package nattest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// roleVariable has TestKernelNAT play its server, or a client of the address that it holds.
const roleVariable = "VERBATIM_NAT_ROLE"

// The client (net 1) is behind a gateway that masquerades with random ports. The
// server (net 3) is behind another, which maps ports to it. Neither gateway has a
// route to the other's inside, and both drop what they have not translated.
const topology = `
link() { # namespace, its device, the other namespace, its device, network
  ip -n $N-$1 link add $2 type veth peer name $4 netns $N-$3
  ip -n $N-$1 addr add 10.79.$5.1/24 dev $2; ip -n $N-$1 addr add fd79:$5::1/64 dev $2 nodad
  ip -n $N-$3 addr add 10.79.$5.2/24 dev $4; ip -n $N-$3 addr add fd79:$5::2/64 dev $4 nodad
  ip -n $N-$1 link set $2 up; ip -n $N-$3 link set $4 up
}
for host in client home edge server; do
  ip netns exec $N-$host sh -c 'cd /proc/sys/net; echo 0 > ipv6/conf/default/accept_dad'
done
link home lan client eth0 1; link home wan edge wan 2; link edge lan server eth0 3
ip -n $N-server addr add fe80::2/64 dev eth0 nodad; ip -n $N-server link set lo up
ip -n $N-client route add default via 10.79.1.1; ip -n $N-client route add default via fd79:1::1
ip -n $N-server route add default via 10.79.3.1; ip -n $N-server route add default via fd79:3::1
for host in home edge; do
  ip netns exec $N-$host sh -c 'cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding'
done
ip netns exec $N-home nft -f - <<END
table inet nat {
  chain out { type nat hook postrouting priority 100; oifname wan masquerade random; }
  chain in { type filter hook forward priority 0; iifname wan ct state new drop; }
}
END
ip netns exec $N-edge nft -f - <<END
table inet nat {
  chain ports {
    type nat hook prerouting priority -100
    ip daddr 10.79.2.2 tcp dport 30000 dnat ip to 10.79.3.2:7000
    ip daddr 10.79.2.2 udp dport 30700 dnat ip to 10.79.3.2:7000
    ip6 daddr fd79:2::2 tcp dport 30000 dnat ip6 to [fd79:3::2]:7000
    ip6 daddr fd79:2::2 udp dport 30700 dnat ip6 to [fd79:3::2]:7000
    ip daddr 10.79.2.2 meta l4proto { tcp, udp } th dport 7001 dnat ip to 10.79.3.2
  }
  chain out { type filter hook forward priority 0; iifname lan ct state new drop; }
}
END
`

func TestKernelNAT(t *testing.T) {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(t, role)
		return
	}
	t.Parallel()
	ip := testutil.Program(t, "ip", "iproute2")
	testutil.Program(t, "nft", "nftables")
	name := fmt.Sprintf("verbatim-nat-%d", os.Getpid())
	for _, host := range []string{"client", "home", "edge", "server"} {
		if out, err := exec.Command(ip, "netns", "add", name+"-"+host).CombinedOutput(); err != nil {
			testutil.Skipf(t, "making network namespaces needs root: %v: %s", err, out)
		}
		t.Cleanup(func() { _ = exec.Command(ip, "netns", "del", name+"-"+host).Run() })
	}
	const tryNAT = "add table inet try; add chain inet try out { type nat hook postrouting priority 100; }; delete table inet try"
	if out, err := exec.Command(ip, "netns", "exec", name+"-home", "nft", tryNAT).CombinedOutput(); err != nil {
		testutil.Skipf(t, "this kernel has no NAT: %v: %s", err, out)
	}
	if out, err := exec.Command("sh", "-ec", "N="+name+topology).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	play := func(host, role string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), ip, "netns", "exec", name+"-"+host, must(os.Executable()), "-test.run=^TestKernelNAT$")
		cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
		return cmd
	}
	server := play("server", "server")
	server.Stderr = os.Stderr
	must(server.StdinPipe())
	out := bufio.NewReader(must(server.StdoutPipe()))
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the context has killed it
	if line, err := out.ReadString('\n'); line != "ready\n" {
		t.Fatalf("the server said %q: %v", line, err)
	}
	for _, c := range []struct{ what, host, address string }{
		{"other ports", "client", "10.79.2.2:30000"},
		{"other ports, over IPv6", "client", "[fd79:2::2]:30000"},
		{"the same ports, and nothing advertised", "client", "10.79.2.2:7001"},
		{"a neighbour of the server", "edge", "10.79.3.2:7000"},
		{"a neighbour, over IPv6", "edge", "[fd79:3::2]:7000"},
		{"a neighbour, by a link-local address", "edge", "[fe80::2%lan]:7000"},
	} {
		if out, err := play(c.host, c.address).CombinedOutput(); err != nil || !strings.Contains(string(out), "called") {
			t.Errorf("%s: %v\n%s", c.what, err, out)
		}
	}
}

// counting counts the binding requests that its wire sends.
type counting struct {
	softroce.Wire
	requests *atomic.Int64
}

func (w counting) Send(now cc.Time, b *softroce.Batch) error {
	if roce.Opcode(b.Pieces[0][0]) == roce.BindingRequest {
		w.requests.Add(1)
	}
	return w.Wire.Send(now, b)
}

func playRole(t *testing.T, role string) {
	if role == "server" {
		serve(t, ":7000", rpc.UDPPort(7000), rpc.Advertise(":30700"))
		serve(t, ":7001", rpc.UDPPort(7001))
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with its parent
		return
	}
	connect(t, "tcp", role)
	for _, transport := range softTransports {
		// A firewall forgets an idle connection, whether or not it translates.
		var requests atomic.Int64
		devices := &rdma.Devices{KeepMapping: time.Millisecond, Wire: func(w softroce.Wire) softroce.Wire { return counting{w, &requests} }}
		conn := connect(t, transport, role, on(devices))
		before := requests.Load()
		testutil.Eventually(t, "binding requests on an idle connection", func() bool { return requests.Load() > before+8 })
		_ = conn.Close()
	}
	fmt.Println("called")
}
