package cc

import (
	"math"
	"testing"
	"time"
)

const publishedDCQCN = "line_rate=40Gbps initial_window=1GiB min_rate=100Mbps g=0.00390625 alpha_period=55us " +
	"increase_period=55us cut_interval=0 byte_counter=10MB rate_ai=40Mbps rate_hai=200Mbps loss_cut=0 "

func TestDCQCNCutsByHalfOfAlpha(t *testing.T) {
	const g = 1.0 / 256
	s := start(t, "dcqcn", publishedDCQCN+"increase_period=1s")
	s.wantRate("at first", 40*gbps)
	s.signal(CNP)
	s.wantRate("with alpha at 1", 20*gbps)

	s.wait(100*55*us + 54*us)
	s.signal(CNP)
	alpha := Rate(math.Pow(1-g, 100))
	want := 20 * gbps * (1 - alpha/2)
	s.wantRate("after 100 quiet periods", want)

	s.wait(50 * us)
	s.signal(CNP)
	s.wantRate("at the next CNP", want*(1-((1-g)*alpha+g)/2))

	for range 50 {
		s.signal(CNP)
	}
	s.wantRate("after many", 100*mbps)
}

func TestDCQCNRecoversFastThenAdditivelyThenHyper(t *testing.T) {
	s := start(t, "dcqcn", publishedDCQCN)
	s.signal(CNP)
	s.signal(CNP)
	rate, target := 10*gbps, 20*gbps
	expect := func(stage string, gain Rate) {
		t.Helper()
		target += gain
		rate = (rate + target) / 2
		s.wantRate(stage, rate)
	}
	for _, gain := range []Rate{0, 0, 0, 0, 40 * mbps, 40 * mbps} {
		s.wait(54 * us)
		s.wantRate("before the timer", rate)
		s.wait(us)
		expect("by the timer", gain)
	}
	for _, gain := range []Rate{40 * mbps, 40 * mbps, 40 * mbps, 40 * mbps, 200 * mbps, 400 * mbps, 400 * mbps} {
		s.ack(10*us, 10e6, 0)
		expect("by the byte counter", gain)
	}

	s.signal(CNP)
	rate, target = s.rate(), rate
	s.wait(55 * us)
	expect("after another CNP", 0)
}

func TestDCQCNTimerCatchesUp(t *testing.T) {
	var asked, idle *script
	for _, s := range []**script{&asked, &idle} {
		*s = start(t, "dcqcn", publishedDCQCN)
		(*s).signal(CNP)
		(*s).signal(CNP)
	}
	for range 300 {
		asked.wait(55 * us)
		asked.rate()
	}
	idle.wait(300 * 55 * us)
	idle.wantRate("when first asked after 300 periods", asked.rate())

	// Step by step this would take weeks.
	slow := start(t, "dcqcn", publishedDCQCN+"line_rate=100Tbps rate_ai=1Kbps increase_period=1us")
	slow.signal(CNP)
	slow.signal(CNP)
	slow.wait(10 * 365 * 24 * time.Hour)
	slow.wantRate("after ten years", 100_000*gbps)
}

func TestDCQCNFirstCutsFromTheMeasuredRate(t *testing.T) {
	s := start(t, "dcqcn", "max_window=50pkt")
	s.rounds(50, 4*ms)
	s.wantRate("before any CNP", Unpaced)
	s.signal(CNP)
	s.wantRate("after one at 100 Mb/s", 50*mbps)
	s.wait(3 * ms)
	s.signal(CNP)
	s.wantRate("after another within the round trip", 50*mbps)
	s.wait(time.Second)
	s.wantRate("a second later", Unpaced)
}
