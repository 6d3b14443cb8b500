package cc

import (
	"math"
	"time"
)

const (
	// defaultHostDelay is above what a saturated flow queues in two software
	// hosts, which is no sign of a congested network.
	defaultHostDelay = 500 * time.Microsecond
	// defaultBacklog keeps a slow link busy, where one packet takes longer than
	// any fixed delay.
	defaultBacklog packets = 4
	// leastLifetime is how long a flow that is squeezed believes its least RTT.
	leastLifetime = 10 * time.Second
)

// A gauge measures a flow's path from its acknowledgements. A round lasts until
// a packet that was sent during it is acknowledged.
type gauge struct {
	mtu       Bytes
	hostDelay time.Duration
	backlog   packets

	// These are Path.RTT until there is a sample.
	least, smoothed, latest time.Duration
	sampled                 bool

	// delivered is the delivery rate of the last few rounds, or 0 before any.
	delivered Rate
	// peak follows its highest, and fades too slowly for a stall to show.
	peak Rate
	// allowance is hostDelay and the time that backlog takes at that rate.
	allowance time.Duration

	started    bool
	roundAt    Time
	roundBytes Bytes
	// The most that was in flight in this round, and in the one before.
	flight, lastFlight Bytes

	// An epoch lasts leastLifetime, or until the flow has much in flight.
	epochAt    Time
	epochLeast time.Duration
}

func newGauge(path Path) gauge {
	return gauge{
		mtu: path.MTU, hostDelay: defaultHostDelay, backlog: defaultBacklog,
		least: path.RTT, smoothed: path.RTT, latest: path.RTT,
		allowance: longestDuration, epochLeast: longestDuration,
	}
}

func (g *gauge) params() []param {
	return []param{
		durationParam("host_delay", &g.hostDelay, 0),
		sizeParam("backlog", &g.backlog, g.mtu),
	}
}

// tolerable is the longest round trip that shows no congestion.
//
// On a short path it does not depend on the least RTT, so a flow that has never
// seen the queue empty agrees with those that have. It is longer for a slower
// flow, which draws flows to equal shares.
func (g *gauge) tolerable() time.Duration { return max(g.allowance, g.least+g.least/4) }

// longPath reports whether the least RTT decides what is tolerable.
func (g *gauge) longPath() bool { return g.tolerable() > g.allowance }

// peakFlight is the most that was in flight lately.
func (g *gauge) peakFlight() packets { return packetsIn(max(g.flight, g.lastFlight), g.mtu) }

// slight reports whether the flow has too little in flight to be the cause of
// any delay, which is then a host's or another flow's.
func (g *gauge) slight() bool { return g.peakFlight() < g.backlog }

// sending estimates how fast the flow goes, and errs on the high side. Unlike
// the delivery rate, it holds for a flow that was idle a moment ago.
func (g *gauge) sending() Rate {
	return max(g.peak, max(g.peakFlight(), 1).per(max(g.smoothed, g.latest), g.mtu))
}

// add takes in an acknowledgement, and reports whether it ends a round.
func (g *gauge) add(a *Ack) bool {
	if !g.started {
		g.started, g.roundAt, g.epochAt = true, a.SentAt, a.Now
	}
	if a.RTT > 0 {
		g.sample(min(a.RTT, longestDuration))
	}
	g.roundBytes += a.Bytes
	g.flight = max(g.flight, a.InFlight)
	if a.SentAt < g.roundAt || a.Now <= g.roundAt {
		return false
	}
	g.endRound(a.Now)
	return true
}

func (g *gauge) sample(rtt time.Duration) {
	if !g.sampled {
		g.sampled, g.least, g.smoothed = true, rtt, rtt
	}
	g.latest = rtt
	g.least = min(g.least, rtt)
	g.epochLeast = min(g.epochLeast, rtt)
	// The cap keeps one pause of the peer from slowing all that is timed by this.
	g.smoothed += (min(rtt, 8*g.smoothed) - g.smoothed) / 8
}

func (g *gauge) endRound(now Time) {
	rate := max(packetsIn(g.roundBytes, g.mtu).per(now.Sub(g.roundAt), g.mtu), slowestRate)
	if g.delivered > 0 {
		rate = (rate + g.delivered) / 2
	}
	g.delivered, g.peak = rate, max(rate, g.peak*7/8)
	g.allowance = g.hostDelay + rate.TimeFor(g.backlog.bytes(g.mtu))
	g.ageLeast(now)
	g.roundAt, g.roundBytes = now, 0
	g.flight, g.lastFlight = 0, g.flight
}

// ageLeast lets the least RTT rise after the route got longer, which squeezes a
// flow down to its backlog. If any flow could forget, those that keep a queue
// between them would take it for the path and build another on top, forever.
func (g *gauge) ageLeast(now Time) {
	switch {
	case packetsIn(g.flight, g.mtu) > 2*g.backlog:
	case now.Sub(g.epochAt) < leastLifetime:
		return
	case g.epochLeast < longestDuration:
		g.least = g.epochLeast
	}
	g.epochAt, g.epochLeast = now, longestDuration
}

// blend moves an average towards a sample. One that has all but vanished becomes
// 0, before it decays into the subnormal numbers, on which arithmetic is slow.
func blend(average, sample, gain float64) float64 {
	average += gain * (sample - average)
	if math.Abs(average) < 1e-12 {
		return 0
	}
	return average
}
