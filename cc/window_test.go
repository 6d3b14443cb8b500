package cc

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestSlowStartDoubles(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		for _, want := range []float64{32, 64, 128, 256, 512, 1000, 1000} {
			s.wantWindow("in slow start", want)
			s.rounds(1, 20*us)
		}
	})
}

func TestSmallCallsAreNeitherSlowedNorRewarded(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		for i := range 5000 {
			rtt := 20 * us
			if i%500 >= 497 {
				rtt = 10 * ms
			}
			s.call(rtt)
			s.wantWindow("during small calls", 32)
			s.wantRate("during small calls", Unpaced)
		}
	})
}

func TestAWindowThatIsNotUsedDoesNotGrow(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		for range 1000 {
			s.wait(20 * us)
			s.OnAck(Ack{Now: s.now, SentAt: s.now.Add(-20 * us), RTT: 20 * us, Bytes: 40 * mtu, InFlight: 40 * mtu, Limited: true})
		}
		s.wantWindow("with 40 packets in flight", 80)
	})
}

func TestOneSpikeCostsNothing(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		s.rounds(20, 100*us)
		s.wait(10 * ms)
		for range 8 {
			s.wait(10 * us)
			s.ack(10*ms, 125*mtu, 0)
		}
		s.signal(Loss)
		s.rounds(1, 100*us)
		s.wantWindow("after a spike", 1000)
		s.wantRate("after a spike", Unpaced)
	})
}

func TestLossCutsOnlyWhenHeavy(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		s.rounds(20, 100*us)
		for range 1000 {
			s.ack(100*us, 50*mtu, 0)
			s.signal(Loss)
		}
		s.wantWindow("at 2% loss", 1000)

		before := s.now
		s.wait(us)
		for range 6 {
			s.signal(Loss)
		}
		s.wantWindow("after seven in a row", 500)
		s.OnCongestion(Signal{Now: s.now, Kind: Loss, SentAt: before, Bytes: 100 * mtu})
		s.wantWindow("after more from before the cut", 500)
	})
}

func TestLossCutsWhenAQueueStands(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		s.rounds(20, 100*us)
		rtt := 600 * us
		if _, reserved := s.Controller.(*Reserved); reserved {
			rtt = 900 * us // its receiver keeps a queue of its own
		}
		s.rounds(2, rtt)
		before := s.window()
		s.signal(Loss)
		s.wantWindow("after one loss", float64(before)/mtu/2)
	})
}

func TestTrimCuts(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		s.signal(Trim)
		s.wantWindow("after one trim", 16)
	})
}

func TestAFlowSoonRecoversFromItsPeersPause(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		s.rounds(20, 100*us)
		for range 8 {
			s.wait(100 * ms)
			s.signal(Timeout)
		}
		s.wantRate("after eight timeouts", RateOf(mtu/100, 100*us))
		s.rounds(10, 100*us)
		if s.window() < 500*mtu {
			s.Errorf("ten rounds later the window is %d, want half of what it was", s.window())
		}
	})
}

func TestLossCutOfZeroIgnoresLoss(t *testing.T) {
	forBuiltIn(t, "loss_cut=0", func(s *script) {
		for range 10 {
			s.signal(Loss)
			s.signal(Trim)
			s.signal(Timeout)
		}
		s.wantWindow("after every kind of loss", 32)
	})
}

// Whatever a client sets and its acknowledgements say, the flow can go on.
func TestLimitsStaySane(t *testing.T) {
	extremes := []string{
		"0", "1", "0.5", "0.001", "0.99", "32", "off",
		"1ns", "1us", "1m", "1Kbps", "100Tbps", "0.001pkt", "1GiB",
	}
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		name, params := builtIn[int(seed)%len(builtIn)], ""
		for _, p := range paramNamesOf(t, name) {
			trial := params + " " + p + "=" + extremes[random.IntN(len(extremes))]
			if _, err := create(name, trial); err == nil {
				params = trial
			}
		}
		s := start(t, name, params)
		upTo := func(bits int) int64 { return random.Int64N(1 << random.IntN(bits)) }
		for range 500 {
			s.wait(time.Duration(upTo(45)))
			sentAt, n := s.now.Add(-time.Duration(upTo(30))), Bytes(upTo(24))
			if random.IntN(4) == 0 {
				s.OnCongestion(Signal{Now: s.now, Kind: Kind(1 + random.IntN(4)), SentAt: sentAt, Bytes: n})
			} else {
				s.OnAck(Ack{
					Now: s.now, SentAt: sentAt, RTT: time.Duration(upTo(63)), Bytes: n,
					Marked: min(n, Bytes(upTo(24))), InFlight: n + Bytes(upTo(24)), Limited: random.IntN(2) == 0,
				})
			}
			window, rate := s.Limit(s.now)
			if window < mtu || window > testPath.MaxWindow || rate != Unpaced && !(slowestRate <= rate && rate < math.MaxFloat64) {
				t.Fatalf("seed %d, %s with%s: the window is %d and the rate %v", seed, name, params, window, rate)
			}
		}
	}
}

// A flow learns that a queue has gone only from its next packet.
func TestAFlowNeverFallsSilent(t *testing.T) {
	const rtt = 10 * ms
	for _, c := range []struct{ name, params string }{
		{"timely", publishedTimely},
		{"timely", publishedTimely + "min_rate=1Kbps"},
		{"dcqcn", "line_rate=10Gbps"},
		{"hncc", "target=1us spike_filter=off"},
		{"swift", "base_target=1us min_window=0.001pkt spike_filter=off"},
		{"udmp", "base_target=1us spike_filter=off"},
	} {
		s := start(t, c.name, c.params)
		for range 100 {
			s.rounds(1, rtt)
			for range 20 {
				s.signal(CNP)
			}
		}
		if rate := s.rate(); rate == Unpaced || rate.TimeFor(mtu-1) > 50*ms {
			t.Errorf("%s with %s: the rate is %v bytes a second", c.name, c.params, rate)
		}
	}
}

// busyFlow plays one event of a congested flow: an acknowledgement, a signal
// now and then, and a question.
func (s *script) busyFlow(i int) {
	s.wait(10 * us)
	rtt := 300*us + time.Duration(i%512)*us
	s.OnAck(Ack{
		Now: s.now, SentAt: s.now.Add(-rtt), RTT: rtt, Bytes: 8 * mtu, Marked: Bytes(i%512/500) * mtu,
		InFlight: 300 * mtu, Limited: true,
	})
	if i%128 == 0 {
		s.signal(Kind(1 + i/128%4))
	}
	s.Limit(s.now)
}

func TestEventsDoNotAllocate(t *testing.T) {
	forBuiltIn(t, "", func(s *script) {
		allocations := testutil.Allocations(0, 5, func() {
			for i := range 1024 {
				s.busyFlow(i)
			}
		})
		if allocations > 0 {
			s.Errorf("%v allocations", allocations)
		}
	})
}

func BenchmarkAckAndLimit(b *testing.B) {
	for _, name := range builtIn {
		b.Run(name, func(b *testing.B) {
			s := start(b, name, "")
			for i := 0; b.Loop(); i++ {
				s.busyFlow(i)
			}
		})
	}
}
