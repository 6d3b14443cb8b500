package devicetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/auto"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A scene is two machines with fake NICs, one of which listens.
type scene struct {
	*conntest.Server
	client, server *NIC
	transport      transports.Transport
	// probe is how long a probe on the NICs waits. One on the soft device is
	// meant to succeed, and so always waits long.
	probe time.Duration
}

func newScene(t *testing.T, transport Transport, client, server verbstest.FakeConfig, options transports.Options) *scene {
	conntest.CheckLeaks(t)
	s := &scene{probe: testutil.Patience}
	s.client, s.server = NewNICs(t, client, server)
	s.transport = transport(s.client.Devices)
	s.Server = conntest.Listen(t, auto.Config{Options: options, Transports: []transports.Transport{transport(s.server.Devices)}})
	return s
}

func plainScene(t *testing.T, transport Transport) *scene {
	return newScene(t, transport, verbstest.FakeConfig{}, verbstest.FakeConfig{}, transports.Options{})
}

// target leaves open whatever options does.
func (s *scene) target(options transports.Options) auto.Target {
	return auto.Target{Transport: s.transport.Name(), Config: auto.Config{
		Options: options, Transports: []transports.Transport{probing{s.transport, s.probe}},
	}}
}

type probing struct {
	transports.Transport
	timeout time.Duration
}

func (p probing) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	s.ProbeTimeout = p.timeout
	if s.Options.Device == softroce.Name {
		s.ProbeTimeout = testutil.Patience
	}
	return p.Transport.Dial(ctx, s)
}

// refused checks that an explicit choice fails for the reason given.
func (s *scene) refused(t *testing.T, options transports.Options, reason string) {
	t.Helper()
	dialled, accepted, err := s.Dial(s.target(options))
	if err == nil {
		dialled.Close()
		accepted.Close()
	}
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("Dial gave %v, want an error with %q", err, reason)
	}
}

// fallsBack checks that an open choice ends up on the soft device, and says why.
func (s *scene) fallsBack(t *testing.T, reason string) {
	t.Helper()
	client, server := s.Connect(s.target(transports.Options{}))
	conntest.Call(client, server, 64*kib)
	if info := client.Info(); info.Device != softroce.Name || len(info.Skipped) != 1 || !strings.Contains(info.String(), reason) {
		t.Errorf("the connection is %v, want the soft device because of %q", info, reason)
	}
}

func (s *scene) sides() map[string]*NIC {
	return map[string]*NIC{"client": s.client, "server": s.server}
}

// SetUpFailures fails each step of set-up in turn, at either end (brpc 3416).
func SetUpFailures(t *testing.T, transport Transport) {
	// A small limit makes set-up register several regions, and quickly.
	config := verbstest.FakeConfig{Memlock: 4 * mib}
	steps := map[verbstest.Op]int{verbstest.OpPostRecv: 1, verbstest.OpPostSend: 1}
	sound := newScene(t, transport, config, config, transports.Options{})
	client, server := sound.Connect(sound.target(hardware))
	for _, op := range []verbstest.Op{verbstest.OpNewCQ, verbstest.OpNewQP, verbstest.OpNewRoute, verbstest.OpConnect} {
		steps[op] = sound.client.Device().Calls(op)
	}
	client.Close()
	server.Close()

	try := func(side, step string, reason error, prepare func(*verbstest.FakeDevice) error) {
		t.Run(side+"/"+step, func(t *testing.T) {
			s := newScene(t, transport, config, config, transports.Options{})
			s.sides()[side].Prepare = prepare
			if side == "server" && step == "PostSend1" {
				s.probe, reason = 20*time.Millisecond, transports.ErrDeadPath // the probe gets no answer
			}
			s.fallsBack(t, reason.Error())
			s.refused(t, hardware, reason.Error())
		})
	}
	for _, side := range []string{"client", "server"} {
		try(side, "Open", verbstest.ErrInjected, func(*verbstest.FakeDevice) error { return verbstest.ErrInjected })
		// One failure to register is made up for with smaller regions.
		try(side, "Register", verbstest.ErrInjected, func(d *verbstest.FakeDevice) error {
			for n := range 100 {
				d.Fail(verbstest.OpRegister, n+1)
			}
			return nil
		})
		for op, count := range steps {
			for n := 1; n <= count; n++ {
				try(side, fmt.Sprint(op, n), verbstest.ErrInjected, func(d *verbstest.FakeDevice) error {
					d.Fail(op, n)
					return nil
				})
			}
		}
	}
}

// LaterFailures breaks the device under a busy connection. That must end with the
// cause, and the next one must work.
func LaterFailures(t *testing.T, transport Transport) {
	for _, op := range []verbstest.Op{verbstest.OpPostSend, verbstest.OpPostRecv, verbstest.OpPoll, verbstest.OpArm} {
		t.Run(string(op), func(t *testing.T) {
			s := plainScene(t, transport)
			client, server := s.Connect(s.target(hardware))
			conntest.Call(client, server, 100*kib)
			s.client.Device().Fail(op, 1)
			testutil.Eventually(t, "the connection to end", func() bool {
				client.Send(testutil.Pattern(0, 100*kib))
				server.Send(testutil.Pattern(0, 100*kib))
				time.Sleep(time.Millisecond) // an idle device gets armed
				return client.Cause() != nil
			})
			if cause := client.Ended(); !errors.Is(cause, verbstest.ErrInjected) {
				t.Errorf("the connection ended with %v", cause)
			}
			client.Close()
			server.Close()
			client, server = s.Connect(s.target(hardware))
			conntest.Call(client, server, 100*kib)
		})
	}
}

// DeadPath has set-up succeed and no packet arrive (NCCL 426).
func DeadPath(t *testing.T, transport Transport) {
	s := plainScene(t, transport)
	s.probe = 20 * time.Millisecond
	s.server.Prepare = func(d *verbstest.FakeDevice) error {
		d.SetDark(true)
		return nil
	}
	s.fallsBack(t, transports.ErrDeadPath.Error())
	first := s.client.Device()
	s.fallsBack(t, "remembered")
	if s.client.Device() != first {
		t.Error("a path that was known to be dead was tried again")
	}
	s.refused(t, hardware, transports.ErrDeadPath.Error())
	if s.client.Device() == first {
		t.Error("an explicit choice was refused from memory")
	}
}

// SmallerMTU checks that the ends agree on the smaller one (Mooncake 3868).
func SmallerMTU(t *testing.T, transport Transport) {
	for _, mtus := range [][]int{{256, 4096}, {4096, 1024}} {
		t.Run(fmt.Sprint(mtus), func(t *testing.T) {
			s := newScene(t, transport, verbstest.FakeConfig{MTU: mtus[0]}, verbstest.FakeConfig{MTU: mtus[1]}, transports.Options{})
			client, server := s.Connect(s.target(hardware))
			conntest.Call(client, server, 300*kib)
			if want := slices.Min(mtus); client.Info().MTU != want || server.Info().MTU != want {
				t.Errorf("the MTUs are %d and %d, want %d", client.Info().MTU, server.Info().MTU, want)
			}
		})
	}
}

// Memlock checks that too small a limit is named with its fix (UCX 8229).
func Memlock(t *testing.T, transport Transport) {
	tiny := verbstest.FakeConfig{Memlock: 16 * kib}
	for side, configs := range map[string][2]verbstest.FakeConfig{"client": {tiny, {}}, "server": {{}, tiny}} {
		t.Run(side, func(t *testing.T) {
			s := newScene(t, transport, configs[0], configs[1], transports.Options{})
			s.refused(t, hardware, "the memlock limit is 16 KiB; raise it with ulimit -l")
			s.fallsBack(t, "ulimit -l")
			if n := s.sides()[side].Device().Calls(verbstest.OpRegister); n > 0 {
				t.Errorf("%d regions were registered for a connection that could not fit", n)
			}
		})
	}
}

// HeldBuffers has the application keep more than the whole pool (brpc 1446), and
// checks that traffic registers no more than half of the limit (Mooncake 3639).
func HeldBuffers(t *testing.T, transport Transport) {
	config := verbstest.FakeConfig{Memlock: 8 * mib}
	s := newScene(t, transport, config, config, transports.Options{})
	client, server := s.Connect(s.target(hardware))
	idle := server.Link.Stats()
	const count, size = 200, 60 * kib
	var held []*mem.Buffer
	server.SetLandings(func(size int) ([]byte, *mem.Buffer) {
		b := server.Poller.Alloc(size)
		if len(held) < count {
			b.Retain()
			held = append(held, b)
		}
		return b.Bytes()[:size], b
	})
	for i := range count {
		client.SendChunk(testutil.Pattern(i, size))
		server.TakeChunk()
	}
	defer func() {
		for i, b := range held {
			if !slices.Equal(b.Bytes()[:size], testutil.Pattern(i, size)) {
				t.Errorf("chunk %d changed while it was held", i)
			}
			b.Release()
		}
	}()
	conntest.Call(client, server, mib)
	stats := server.Link.Stats()
	if lends := s.transport.Name() == "rc"; stats.Registered > 4*mib || stats.RegisteredHeld == 0 ||
		lends && stats.RegisteredHeld <= idle.RegisteredHeld {
		t.Errorf("the pool went from %d of %d bytes held to %d of %d", idle.RegisteredHeld, idle.Registered, stats.RegisteredHeld, stats.Registered)
	}
}
