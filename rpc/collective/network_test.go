package collective

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func startSwitch(t *testing.T, cfg mcast.SwitchConfig) *mcast.Switch {
	s := must(mcast.ListenSwitch("127.0.0.1:0", cfg))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// badPath returns an address that leads to a switch, for one child. In each direction a datagram has
// the same chance to be lost, to be repeated, and to be held back until after the next.
func badPath(t *testing.T, to *mcast.Switch, chance float64, seed uint64) string {
	var listener net.Listener
	var near net.PacketConn
	for near == nil {
		listener = must(net.Listen("tcp", "127.0.0.1:0"))
		t.Cleanup(func() { _ = listener.Close() })
		near, _ = net.ListenPacket("udp", listener.Addr().String())
	}
	far := must(net.Dial("udp", to.Addr().String()))
	var running sync.WaitGroup
	t.Cleanup(func() {
		_, _, _ = listener.Close(), near.Close(), far.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			down, err := listener.Accept()
			if err != nil {
				return
			}
			up := must(net.Dial("tcp", to.Addr().String()))
			running.Go(func() { _, _ = io.Copy(up, down); _ = up.Close() })
			running.Go(func() { _, _ = io.Copy(down, up); _ = down.Close() })
		}
	})
	var child sync.Map
	relay := func(direction uint64, read func([]byte) (int, error), write func([]byte)) {
		random, buffer := rand.New(rand.NewPCG(seed, direction)), make([]byte, 8<<10)
		for held := []byte(nil); ; {
			n, err := read(buffer)
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil || random.Float64() < chance:
			case held == nil && random.Float64() < chance:
				held = slices.Clone(buffer[:n])
			default:
				write(buffer[:n])
				if random.Float64() < chance {
					write(buffer[:n])
				}
				if held != nil {
					write(held)
				}
				held = nil
			}
		}
	}
	running.Go(func() {
		relay(0, func(b []byte) (int, error) {
			n, from, err := near.ReadFrom(b)
			if err == nil {
				child.Store(0, from)
			}
			return n, err
		}, func(b []byte) { _, _ = far.Write(b) })
	})
	running.Go(func() {
		relay(1, far.Read, func(b []byte) {
			address, _ := child.Load(0)
			_, _ = near.WriteTo(b, address.(net.Addr))
		})
	})
	return listener.Addr().String()
}

func TestSumsInTheNetworkKeepTheirBitsOnBadPaths(t *testing.T) {
	root := startSwitch(t, mcast.SwitchConfig{})
	racks := []*mcast.Switch{
		startSwitch(t, mcast.SwitchConfig{Parent: badPath(t, root, 0.05, 100)}), startSwitch(t, mcast.SwitchConfig{Parent: badPath(t, root, 0.05, 101)}),
	}
	for ranks, switchOf := range map[int]func(rank int) *mcast.Switch{
		5: func(int) *mcast.Switch { return root },
		4: func(rank int) *mcast.Switch { return racks[rank/2] },
	} {
		j := startJobWith(t, ranks, "ADDRESS", func(rank int) []Option { return []Option{Switch(badPath(t, switchOf(rank), 0.05, uint64(rank)))} })
		for _, length := range []int{0, 1, 100_003} {
			if !bytes.Equal(sumNoise(t, j, length), sumNoise(t, j, length, Doubling)) {
				t.Errorf("%d ranks: the switch's sum of %d elements differs from the hosts'", ranks, length)
			}
		}
		if r := j[1].History()[4]; r.Algorithm != InNetwork || r.Sent != r.Bytes || j[1].network.worker.Resent == 0 {
			t.Errorf("the record is %+v, after %d repeats", r, j[1].network.worker.Resent)
		}
		j.close()
	}
	testutil.Eventually(t, "the switches forget the jobs", func() bool { return root.Stats().Routes+racks[0].Stats().Routes == 0 })
}

func TestASwitchThatStopsFailsTheJob(t *testing.T) {
	root := startSwitch(t, mcast.SwitchConfig{})
	rack := startSwitch(t, mcast.SwitchConfig{Parent: root.Addr().String()})
	j := startJob(t, 3, "ADDRESS", Switch(rack.Addr().String()))
	_ = root.Close()
	for _, err := range j.try(func(c *Comm) error { return allReduceBy(InNetwork)(patient(t), c, 10) }) {
		blamed(t, err, ErrLost, err.(*Error).Rank, rack.Addr().String(), "stopped") //nolint:errorlint // it is never wrapped
	}
}

func TestWaitingForTheSwitchEndsWithARankOrADeadline(t *testing.T) {
	for _, cause := range []error{ErrLost, context.DeadlineExceeded} {
		s, spies := startSwitch(t, mcast.SwitchConfig{}), make([]spy, 3)
		j := startJobWith(t, 3, "tcp://ADDRESS", func(rank int) []Option {
			return []Option{spies[rank].option(), Switch(badPath(t, s, float64(rank/2), 0))} // nothing of rank 2 arrives
		})
		j[2].cfg.answerTimeout = time.Millisecond // all will answer, so it finds nobody to blame
		ctx, expire := context.WithCancelCause(t.Context())
		go func() {
			testutil.Eventually(t, "the others contribute", func() bool { return s.Stats().Contributions > 4 })
			if errors.Is(cause, ErrLost) {
				spies[2].kill()
			}
			expire(context.DeadlineExceeded)
		}()
		for _, err := range j.try(func(c *Comm) error {
			return allReduceBy(InNetwork)([]context.Context{patient(t), expiring{ctx}}[c.Rank()/2], c, 10)
		})[:2] {
			blamed(t, err, cause, 2)
		}
	}
}

func TestADeadlineNamesTheRankThatStopsBeforeItsSwitchHasAll(t *testing.T) {
	s, spies := startSwitch(t, mcast.SwitchConfig{}), make([]spy, 3)
	j := startJobWith(t, 3, "tcp://ADDRESS", func(rank int) []Option {
		return []Option{spies[rank].option(), Switch(badPath(t, s, float64(rank/2), 0))} // nothing of rank 2 arrives
	})
	ctx, expire := context.WithCancelCause(t.Context())
	go func() {
		testutil.Eventually(t, "all wait for the switch", func() bool {
			return s.Stats().Contributions > 0 && !slices.ContainsFunc(j, (*Comm).isRunning)
		})
		j.pause(spies, 2)
		expire(context.DeadlineExceeded)
	}()
	for _, err := range j.try(func(c *Comm) error {
		return allReduceBy(InNetwork)([]context.Context{patient(t), expiring{ctx}}[c.Rank()%2], c, 10)
	})[:2] {
		blamed(t, err, context.DeadlineExceeded, 2, "did not answer")
	}
}

func TestASwitchRefusesWhatItMayNotServe(t *testing.T) {
	for word, cfg := range map[string]mcast.SwitchConfig{
		"--slot-memory":        {SlotMemory: 10_000},
		"none of the networks": {Allow: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}},
	} {
		s := startSwitch(t, cfg)
		listeners, targets := listen(2, "ADDRESS")
		for _, err := range together(2, func(rank int) error {
			_, err := Join(patient(t), rank, targets, Listener(listeners[rank]), Switch(s.Addr().String()))
			return err
		}) {
			blamed(t, err, ErrLost, err.(*Error).Rank, word) //nolint:errorlint // it is never wrapped
		}
	}
}
