package cc

import "time"

// A verdict is what one acknowledgement says about the queue.
type verdict uint8

const (
	short    verdict = iota // the round trip is within the target
	unsure                  // there is no sample, or it may be a spike
	standing                // the round trip has stayed above the target
)

// A queueWatch tells a standing queue from a spike. A host that loses its core
// delays everything in flight, but not what is sent afterwards; so a long round
// trip counts only when a packet sent after it was seen is late as well.
type queueWatch struct {
	// filter is off to believe every sample.
	filter bool

	// over says that every sample has been above the target, from since on at
	// least. The lowest from then on is least.
	over  bool
	since Time
	least time.Duration
	// delay is the round trip behind the last verdict of standing, or 0 if there
	// was one of short after it.
	delay time.Duration
}

func (q *queueWatch) judge(a *Ack, target time.Duration) verdict {
	switch {
	case a.RTT <= 0 && q.over:
		return unsure
	case a.RTT <= target:
		q.over, q.delay = false, 0
		return short
	case !q.filter:
		q.over, q.delay = true, a.RTT
		return standing
	case !q.over:
		q.over, q.since, q.least = true, a.Now, a.RTT
		return unsure
	case a.SentAt < q.since:
		q.least = min(q.least, a.RTT)
		return unsure
	}
	q.delay = min(q.least, a.RTT)
	q.since, q.least = a.Now, a.RTT
	return standing
}

// The rounds between two drains, which double while draining reveals nothing.
const (
	minDrainGap = 16
	maxDrainGap = 1024
)

// A drain withdraws a flow from the queue for one round now and then, where its
// target rests on the least RTT. A flow that started late takes the others'
// queue for part of the path, and would crowd them out; when it has begun to,
// most of the queue is its own, and the drain shows it that much of the truth.
type drain struct {
	active bool
	// rounds counts those with a queue since the last drain, up to gap.
	rounds, gap int
	// least is the gauge's after the last drain.
	least time.Duration
}

func (d *drain) onRound(a *Ack, g *gauge) {
	switch {
	case d.active:
		d.active, d.rounds = false, 0
		d.gap = min(2*d.gap, maxDrainGap)
		if (g.least - d.least).Abs() > d.least/8 {
			d.gap = minDrainGap
		}
		d.least = g.least
	case a.Limited && g.longPath() && g.latest > g.least+g.least/8:
		d.rounds++
		d.active = d.rounds >= d.gap || d.rounds >= minDrainGap && g.least > d.least
	}
}

// limit returns what is left of a window.
func (d *drain) limit(window, mtu Bytes) Bytes {
	if d.active {
		return max(window/8, mtu)
	}
	return window
}
