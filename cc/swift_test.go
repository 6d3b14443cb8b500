package cc

import (
	"math"
	"testing"
	"time"
)

const publishedSwift = "base_target=20us ai=1pkt min_window=0.1pkt slow_start_until=0.1pkt spike_filter=off loss_tolerance=0 "

func TestSwiftAddsOnePacketPerRound(t *testing.T) {
	s := start(t, "swift", publishedSwift+"initial_window=10pkt")
	s.ack(20*us, 2*mtu, 0)
	s.wantWindow("after 2 of 10 packets", 10.2)
}

func TestSwiftCutsByTheExcessOncePerRound(t *testing.T) {
	s := start(t, "swift", publishedSwift+"initial_window=100pkt fs_range=0")
	s.ack(25*us, mtu, 0)
	s.wantWindow("5 µs over in 25", 100*(1-0.8*5/25))
	s.wait(24 * us)
	s.ack(25*us, mtu, 0)
	s.wantWindow("for a packet sent before the cut", 84)
	s.wait(ms)
	s.ack(ms, mtu, 0)
	s.wantWindow("far over the target", 42)
}

func TestSwiftScalesItsTargetByTheWindow(t *testing.T) {
	slope := 100 / (1/math.Sqrt(0.1) - 1/math.Sqrt(100))
	for size, want := range map[string]float64{
		"0.01pkt": 120, "0.1pkt": 120, "4pkt": 20 + slope*(0.5-0.1), "100pkt": 20, "400pkt": 20,
	} {
		s := start(t, "swift", publishedSwift+"min_window=0.01pkt initial_window="+size)
		if got := s.Controller.(*swift).target(); (got - time.Duration(want*1e3)).Abs() > 1 {
			t.Errorf("at %s the target is %v, want %v µs", size, got, want)
		}
	}
}

func TestSwiftPacesBelowOnePacket(t *testing.T) {
	s := start(t, "swift", publishedSwift+"initial_window=0.25pkt ai=0.25pkt")
	s.ack(10*us, mtu, 0)
	s.wantRate("at half a packet", RateOf(mtu, 20*us))
	s.wantWindow("at half a packet", 1)
}

func TestSwiftHalvesAtARetransmissionAndCollapsesAtTheLimit(t *testing.T) {
	s := start(t, "swift", publishedSwift+"initial_window=128pkt")
	s.signal(Loss)
	s.wantWindow("after a loss", 64)
	for range 4 {
		s.signal(Timeout)
	}
	s.wantWindow("after four timeouts", 4)
	s.signal(Timeout)
	s.wantRate("after the fifth", RateOf(mtu/10, testPath.RTT))
}

func TestSwiftDrainsWhereTheLeastRTTSetsItsTarget(t *testing.T) {
	drains := func(least, rtt time.Duration) (n int) {
		s := start(t, "swift", "initial_window=1000pkt")
		s.rounds(1, least)
		for range 1000 {
			s.rounds(1, rtt)
			if s.window() <= testPath.MaxWindow/8 {
				n++
			}
		}
		return n
	}
	if n := drains(10*us, 400*us); n != 0 {
		t.Errorf("%d drains on a short path, want none", n)
	}
	if n := drains(10*ms, 12*ms); n != 6 {
		t.Errorf("%d drains on a long path, want 6, at gaps that double from 16 rounds", n)
	}
}

func TestSwiftRecoversWhenTheRouteGetsLonger(t *testing.T) {
	s := start(t, "swift", "")
	s.rounds(20, 20*us)
	s.rounds(200, 20*ms)
	if s.window() > 8*mtu {
		t.Fatalf("the window is %d while the delay looks like a queue", s.window())
	}
	s.rounds(600, 20*ms)
	if s.window() < 500*mtu {
		t.Errorf("the window is still %d after 16 s", s.window())
	}
}
