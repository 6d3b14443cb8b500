package rc

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// resume takes both ends through the steps, and calls between after each.
func resume(t *testing.T, ends [2]*protocoltest.End, between func()) {
	t.Helper()
	var at [2]rdma.Position
	var errs [4]error
	for i, e := range ends {
		at[i], errs[i] = e.Link.(*link).Suspend()
		between()
	}
	for i, e := range ends {
		errs[2+i] = e.Link.(*link).Reconnect(at[i], at[1-i])
		between()
	}
	if err := errors.Join(errs[:]...); err != nil {
		t.Fatal(err)
	}
	for _, e := range ends {
		e.Link.(*link).Resume()
		between()
	}
}

func TestResumingLosesAndRepeatsNothing(t *testing.T) {
	for name, config := range map[string]*verbstest.FakeConfig{
		"shared receives": {Emulated: true, Memlock: 8 * mib}, "own receives": {Emulated: true, Memlock: 8 * mib, NoSRQ: true}, "soft": nil,
	} {
		t.Run(name, func(t *testing.T) {
			seed := protocoltest.Seed(t)
			source, random := protocoltest.NewSource(seed), rand.New(rand.NewPCG(seed, 4))
			var w *protocoltest.World
			if config == nil {
				w = protocoltest.NewWorld(t, protocol{}, netem.Faults{Seed: seed})
			} else {
				w = protocoltest.NewWorldOf(t, protocol{}, *config)
			}
			w.Resumes = true
			client, server := w.Connect("", nil, "gbn")
			ends := [2]*protocoltest.End{client, server}
			psn := uint32(0)
			for _, a := range w.Adapters {
				a.FirstSequence = func() uint32 { psn += 1 << 16; return psn }
			}
			traffic := func() {
				for range random.IntN(4) {
					ends[random.IntN(2)].Send(source.Body([]int{0, 10, 20 << 10, 100 << 10}[random.IntN(4)])...)
				}
				w.Pass([]time.Duration{0, 2 * time.Microsecond, 40 * time.Microsecond, minProbe}[random.IntN(4)])
			}
			for range 60 {
				traffic()
				if i := random.IntN(2); config != nil {
					w.Fakes[i].LoseRoute()
					traffic()
					w.Fakes[i].SetDown(false)
				}
				resume(t, ends, traffic)
			}
			w.Deliver(time.Second)
			if config != nil && client.Breaks+server.Breaks == 0 {
				t.Error("no queue pair broke")
			}
		})
	}
}

func TestResumingAtAWrongPositionEndsTheLink(t *testing.T) {
	for _, peer := range []rdma.Position{{Records: 1}, {Chunks: 1}, {PSN: psnSpace}} {
		w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Emulated: true})
		client, _ := w.Connect("", nil, "")
		client.Doom()
		l := client.Link.(*link)
		own, err := l.Suspend()
		if err != nil || l.Reconnect(own, peer) == nil || l.cause == nil {
			t.Errorf("%+v was taken: %v", peer, err)
		}
	}
}

// The dark peer stands for a queue pair that has failed without a word.
func TestAStallAfterThePortWasDownBreaksTheLink(t *testing.T) {
	for downs := range 2 {
		w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Emulated: true})
		client, server := w.Connect("", nil, "")
		for range downs {
			w.Fakes[0].SetDown(true)
			w.Fakes[0].SetDown(false)
		}
		w.Fakes[1].SetDark(true)
		client.Send([]byte("small"))
		w.Pass(2 * time.Second)
		if client.Breaks != downs {
			t.Errorf("after the port was down %d times, the link asked %d times to resume", downs, client.Breaks)
		}
		w.Fakes[1].SetDark(false)
		resume(t, [2]*protocoltest.End{client, server}, func() {})
		w.Deliver(time.Second)
	}
}
