package cc

import (
	"testing"
	"time"
)

// At 80 Gb/s, T holds 100 packets.
const publishedHPCC = "line_rate=80Gbps base_rtt=10us ai=1pkt"

// report acknowledges a packet that left age ago, by an idle hop and by one that
// spent all of T at this share of its rate, with this many packets queued.
func (s *script) report(age time.Duration, busy float64, queued Bytes) {
	s.Controller.(TelemetryReader).OnTelemetry([]Hop{
		{Rate: 400 * gbps, Elapsed: us},
		{Rate: 80 * gbps, Elapsed: 10 * us, Sent: Bytes(busy * 100 * mtu), Queue: queued * mtu},
	})
	s.ack(age, mtu, 0)
}

func TestHPCCScalesOneReferencePerRound(t *testing.T) {
	s := start(t, "hpcc", publishedHPCC)
	s.wantWindow("at first", 100)
	s.report(10*us, 1, 90)
	s.wantWindow("at a load of 1.9", 100*0.95/1.9+1)
	s.wantRate("at a load of 1.9", RateOf(51*mtu, 10*us))
	for range 3 {
		s.wait(us)
		s.report(10*us, 1, 90)
		s.wantWindow("within the round", 51*0.95/1.9+1)
	}
}

func TestHPCCAddsForSomeStagesAndThenMultiplies(t *testing.T) {
	s := start(t, "hpcc", publishedHPCC+" initial_window=10pkt max_stage=2")
	for _, want := range []float64{11, 12, 12*8 + 1} {
		s.wait(10 * us)
		s.report(10*us, 0.95/8, 0)
		s.wantWindow("at an eighth of the load", want)
	}
}

func TestHPCCGoesByDelayWhenSwitchesFallSilent(t *testing.T) {
	s := start(t, "hpcc", "")
	s.report(100*us, 0.5, 0)
	before := s.window()
	s.rounds(2*blindAfter+4, 10*ms)
	if s.window() > before/2 || s.rate() != Unpaced && s.window() > mtu {
		t.Errorf("a long queue left a window of %d, from %d, and a rate of %v", s.window(), before, s.rate())
	}
}
