package cc

import "testing"

const publishedTimely = "line_rate=10Gbps initial_window=1GiB t_low=50us t_high=500us min_rtt=20us delta=10Mbps spike_filter=off "

func TestTimelyThresholds(t *testing.T) {
	s := start(t, "timely", publishedTimely)
	s.ack(40*us, mtu, 0)
	s.wantRate("below t_low at the line rate", 10*gbps)
	s.ack(ms, mtu, 0)
	s.wantRate("at twice t_high", 10*gbps*(1-0.8*0.5))
	s.ack(10*us, mtu, 0)
	s.ack(49*us, mtu, 0)
	s.wantRate("below t_low, even when rising", 6*gbps+20*mbps)
}

func TestTimelyFollowsTheGradient(t *testing.T) {
	s := start(t, "timely", publishedTimely)
	s.ack(100*us, mtu, 0)
	s.ack(104*us, mtu, 0)
	diff := Rate(0.875 * 4)
	want := 10 * gbps * (1 - 0.8*diff/20)
	s.wantRate("4 µs up", want)

	s.ack(104*us, mtu, 0)
	want *= 1 - 0.8*diff*0.125/20
	s.wantRate("level, with the average still rising", want)

	rtt := 104 * us
	for _, steps := range []Rate{1, 1, 1, 1, 5, 5} {
		rtt -= 2 * us
		s.ack(rtt, mtu, 0)
		want += steps * 10 * mbps
		s.wantRate("falling to "+rtt.String(), want)
	}
	s.ack(400*us, mtu, 0)
	s.wantRate("steeply up", want/2)
}

func TestTimelyIsUnpacedAgainOnceTheQueueIsGone(t *testing.T) {
	s := start(t, "timely", "")
	s.rounds(10, 20*us)
	s.rounds(3, 5*ms)
	if s.rate() == Unpaced {
		t.Fatal("a standing queue left the flow unpaced")
	}
	s.rounds(5000, 20*us)
	s.wantRate("on an empty path", Unpaced)
}
