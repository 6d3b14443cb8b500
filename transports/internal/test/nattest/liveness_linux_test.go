package nattest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	peerTimeout = 4 * time.Second
	// survival is how long a connection is watched that must last. A wrong end would come after the
	// timeout, a second for the stall to be noticed and one between probes.
	survival = peerTimeout + 2500*time.Millisecond
)

// Chat says that it has begun, and lasts as long as its connection.
func (echo) Chat(ctx context.Context, _ *rpc.Receiver[testsvc.NoteView], out *rpc.Sender[*testsvc.Note]) error {
	err := out.Send(&testsvc.Note{})
	<-ctx.Done()
	return err
}

// TestLiveness runs itself again in a network namespace. There each case has a server in a
// process of its own, and all share the wait.
func TestLiveness(t *testing.T) {
	role := os.Getenv(roleVariable)
	if port, err := strconv.Atoi(role); err == nil {
		serve(t, home4+":"+role, rpc.UDPPort(port), rpc.PeerTimeout(peerTimeout))
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with its parent
		return
	}
	if role == "clients" {
		runLivenessCases(t)
		return
	}
	t.Parallel()
	ip := testutil.Program(t, "ip", "iproute2")
	testutil.Program(t, "nft", "nftables")
	name := fmt.Sprintf("verbatim-liveness-%d", os.Getpid())
	if out, err := exec.Command(ip, "netns", "add", name).CombinedOutput(); err != nil {
		testutil.Skipf(t, "making network namespaces needs root: %v: %s", err, out)
	}
	t.Cleanup(func() { _ = exec.Command(ip, "netns", "del", name).Run() })
	// With small buffers, one call fills the socket of a paused peer.
	const prepare = `ip link set lo mtu 9000 up; for f in rmem wmem; do echo 4096 32768 32768 > /proc/sys/net/ipv4/tcp_$f; done; exec "$0" -test.run=^TestLiveness$`
	cmd := exec.CommandContext(t.Context(), ip, "netns", "exec", name, "sh", "-ec", prepare, must(os.Executable()))
	cmd.Env = append(os.Environ(), roleVariable+"=clients", "GORACE=atexit_sleep_ms=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func runLivenessCases(t *testing.T) {
	var cases, connected sync.WaitGroup
	defer cases.Wait()
	port := 7000
	connected.Add(1)
	defer connected.Done()
	for _, transport := range []string{"rc", "ud", "tcp"} {
		add := func(name string, busy bool, run func(*peer)) {
			port++
			p := &peer{port: port, busy: busy}
			connected.Add(1)
			cases.Go(func() {
				t.Run(transport+"/"+name, func(t *testing.T) {
					p.T = t
					func() {
						defer connected.Done()
						p.start(transport)
					}()
					connected.Wait() // so that the times are not those of starting processes
					run(p)
				})
			})
		}
		for state, busy := range map[string]bool{"idle": false, "busy": true} {
			add("ShortOutage/"+state, busy, shortOutage)
			add("LongOutage/"+state, busy, longOutage)
			add("Pause/"+state, busy, pause)
		}
		if transport != "tcp" {
			add("DeadDataPath", true, deadDataPath)
		}
	}
}

func shortOutage(p *peer) {
	p.drop("{ tcp, udp }", peerTimeout/2)
	p.lasts(survival)
	p.works()
}

func longOutage(p *peer) {
	p.drop("{ tcp, udp }", time.Hour)
	p.endsInTime("lost the peer")
}

// deadDataPath may show first at the server, which then hangs up.
func deadDataPath(p *peer) {
	p.drop("udp", time.Hour)
	p.endsInTime(transports.ErrDeadPath.Error(), transports.ErrPeerClosed.Error())
}

func pause(p *peer) {
	p.signal(syscall.SIGSTOP)
	p.load()
	p.lasts(survival)
	p.signal(syscall.SIGCONT)
	p.works()
}

// A peer is a server and a connection to it.
type peer struct {
	*testing.T
	port int
	// busy has a call start just after the fault.
	busy    bool
	process *os.Process
	conn    *rpc.Conn
	// ended gets the cause of the connection's end, and called the outcome of that call.
	ended, called chan error
	faultAt       time.Time
}

func (p *peer) start(transport string) {
	server := exec.CommandContext(p.Context(), must(os.Executable()), "-test.run=^TestLiveness$")
	server.Env = append(os.Environ(), fmt.Sprint(roleVariable, "=", p.port))
	must(server.StdinPipe())
	out := bufio.NewReader(must(server.StdoutPipe()))
	if err := server.Start(); err != nil {
		p.Fatal(err)
	}
	p.Cleanup(func() { _ = server.Wait() }) // the context has killed it
	if line, err := out.ReadString('\n'); line != "ready\n" {
		p.Fatalf("the server said %q: %v", line, err)
	}
	p.process, p.conn = server.Process, connect(p.T, transport, fmt.Sprint(home4, ":", p.port), rpc.PeerTimeout(peerTimeout))
	chat := must(testsvc.NewNotesClient(p.conn).Chat(p.Context()))
	must(chat.Recv())
	p.ended, p.called = make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := chat.Recv()
		p.ended <- err
	}()
}

// drop loses the packets of these protocols as they arrive, so that no sender is told. The kernel
// ends the outage, which is thus no longer on a busy machine.
func (p *peer) drop(protocols string, d time.Duration) {
	p.faultAt = time.Now()
	rules := fmt.Sprintf(`table ip t%d {
		set lost { type inet_service; flags timeout; elements = { %[1]d timeout %[2]ds }; }
		chain in { type filter hook input priority 0; meta l4proto %[3]s th sport @lost drop; meta l4proto %[3]s th dport @lost drop; }
	}`, p.port, d/time.Second, protocols)
	if out, err := exec.Command("nft", rules).CombinedOutput(); err != nil {
		p.Fatalf("%v: %s", err, out)
	}
	p.load()
}

func (p *peer) signal(s os.Signal) {
	if err := p.process.Signal(s); err != nil {
		p.Fatal(err)
	}
}

func (p *peer) load() {
	if p.busy {
		go func() {
			_, err := testsvc.NewNotesClient(p.conn).Unary(p.Context(), &testsvc.Note{Data: testutil.Pattern(0, 600<<10)})
			p.called <- err
		}()
	}
}

func (p *peer) lasts(d time.Duration) {
	select {
	case cause := <-p.ended:
		p.Fatalf("the connection ended: %v", cause)
	case <-time.After(d):
	}
}

func (p *peer) works() {
	call(p.T, p.conn)
	if p.busy {
		if err := <-p.called; err != nil {
			p.Errorf("the call that was under way failed: %v", err)
		}
	}
}

// endsInTime checks that the chosen timeout holds, and not the default. How closely it holds is
// tested in virtual time, in package rdma.
func (p *peer) endsInTime(causes ...string) {
	select {
	case cause := <-p.ended:
		if took := time.Since(p.faultAt); took < peerTimeout*9/10 {
			p.Errorf("the connection ended after only %v: %v", took, cause)
		}
		for _, want := range causes {
			if strings.Contains(cause.Error(), want) {
				return
			}
		}
		p.Errorf("the connection ended with %v", cause)
	case <-time.After(tcpinfo.DefaultTimeout):
		p.Error("the connection did not end")
	}
}
