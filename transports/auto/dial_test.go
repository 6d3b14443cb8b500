package auto_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// machine has no hardware, and a soft device whose traffic the injector damages.
func machine(injector *netem.Injector) auto.Config {
	devices := &rdma.Devices{Wire: injector.Wrap, Hardware: func() (verbs.Device, error) { return nil, errors.New("no NIC here") }}
	return auto.Config{Transports: devices.Transports(), Options: transports.Options{PeerTimeout: 2 * time.Second}}
}

func sound() auto.Config { return machine(netem.New(netem.Faults{})) }

func parse(t *testing.T, target string, base auto.Config) auto.Target {
	t.Helper()
	parsed, err := auto.ParseTarget(target, base)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// elsewhere is shm to a server that it cannot reach.
type elsewhere struct{ transports.Transport }

func (elsewhere) Name() string { return "shm" }

func (elsewhere) Dial(context.Context, *transports.Setup) (transports.Link, error) {
	return nil, errors.New("another namespace")
}

// onNICs returns a server, and a target for it that shm does not serve.
func onNICs(t *testing.T, dark bool) (*conntest.Server, auto.Target) {
	conntest.CheckLeaks(t)
	client, server := devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{})
	server.Prepare = func(d *verbstest.FakeDevice) error {
		d.SetDark(dark)
		return nil
	}
	s := conntest.Listen(t, auto.Config{Transports: server.Devices.Transports()})
	return s, parse(t, s.Address+"?tclass=8", auto.Config{Transports: append(client.Devices.Transports(), elsewhere{})})
}

func TestNICsComeAfterSharedMemory(t *testing.T) {
	s, target := onNICs(t, false)
	client, server := s.Connect(target)
	conntest.Call(client, server, 100)
	// A machine too busy to answer the probe in time falls back.
	info := client.Info()
	if missed := errors.Is(info.Skipped[len(info.Skipped)-1].Cause, transports.ErrDeadPath); info.Transport != "rc" && !missed ||
		info.Device == "soft" || info.Skipped[0].Transport != "shm" {
		t.Errorf("the connection is %v", info)
	}
}

func TestFallsBackToTCP(t *testing.T) {
	s, target := onNICs(t, true)
	for _, reason := range []string{"got no answer", "remembered"} {
		client, server := s.Connect(target)
		conntest.Call(client, server, 100)
		info := client.Info()
		if info.Transport != "tcp" || len(info.Skipped) != 2 || !errors.Is(info.Skipped[1].Cause, transports.ErrDeadPath) ||
			!strings.Contains(info.String(), "another namespace") || !strings.Contains(info.String(), reason) {
			t.Errorf("the connection is %v, want tcp and %q", info, reason)
		}
	}
}

func TestExplicitChoicesDoNotFallBack(t *testing.T) {
	conntest.CheckLeaks(t)
	s := conntest.Listen(t, sound())
	for target, want := range map[string]string{
		"rc://%?device=mlx5_0": "no NIC here",
		"%?gid=1":              "no NIC here",
	} {
		if _, _, err := s.Dial(parse(t, strings.Replace(target, "%", s.Address, 1), sound())); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", target, err, want)
		}
	}
}

func TestDialFindsConflictsInATargetThatWasNotParsed(t *testing.T) {
	target := parse(t, "rc://127.0.0.1:1?cc=timely", sound())
	target.Transport = "tcp"
	if _, _, err := auto.Dial(t.Context(), target); err == nil || !strings.Contains(err.Error(), "no choice of congestion control") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherProtocolIsTriedOnce(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		socket, err := listener.Accept()
		_ = listener.Close()
		if err == nil { // a second try would be refused
			_, _ = io.WriteString(socket, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, socket)
			_ = socket.Close()
		}
	}()
	if _, _, err := auto.Dial(t.Context(), parse(t, listener.Addr().String(), sound())); err == nil || !strings.Contains(err.Error(), "does not speak") {
		t.Errorf("Dial gave %v", err)
	}
}

// A pausable socket answers nothing while its lock is held, as if its process
// were stopped.
type pausable struct {
	net.Conn
	pause *sync.RWMutex
}

func (p pausable) Write(b []byte) (int, error) {
	p.pause.RLock()
	defer p.pause.RUnlock()
	return p.Conn.Write(b)
}

// The data path falls silent on all connections at once, to share the wait. The
// paused ones fall silent first, and must outlast the others.
func TestDeadPathAndPausedPeer(t *testing.T) {
	conntest.CheckLeaks(t)
	var pause sync.RWMutex
	injector := netem.New(netem.Faults{})
	running := conntest.Listen(t, sound())
	stopped := conntest.ListenOn(t, "127.0.0.1", sound(), func(socket net.Conn) net.Conn { return pausable{socket, &pause} })
	var dying, paused, resumed []*conntest.End
	for _, name := range []string{"rc", "ud"} {
		client, _ := running.Connect(parse(t, name+"://"+running.Address+"?device=soft", machine(injector)))
		dying = append(dying, client)
		client, server := stopped.Connect(parse(t, name+"://"+stopped.Address+"?device=soft", machine(injector)))
		paused, resumed = append(paused, client), append(resumed, server)
	}
	pause.Lock()
	resume := sync.OnceFunc(pause.Unlock)
	defer resume()
	injector.Set(netem.Faults{Loss: 1})
	for _, clients := range [][]*conntest.End{paused, dying} {
		for _, client := range clients {
			client.Send([]byte("anyone there?"))
		}
		testutil.Eventually(t, "timeouts", func() bool { return clients[0].Link.Stats().Timeouts > 3 })
	}
	for _, client := range dying {
		// The dead path may show first at the other end, which then hangs up.
		if cause := client.Ended(); !errors.Is(cause, transports.ErrDeadPath) && !errors.Is(cause, transports.ErrPeerClosed) {
			t.Errorf("%v ended with %v", client.Info(), cause)
		}
	}
	injector.Set(netem.Faults{})
	resume()
	for i, server := range resumed {
		server.Expect([]byte("anyone there?"))
		conntest.Call(paused[i], server, 100<<10)
	}
}
