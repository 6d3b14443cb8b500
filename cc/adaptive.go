package cc

import (
	"math"
	"time"
)

func init() { Register(Algorithm{Name: "adaptive", Needs: SignalRTT, New: newAdaptive}) }

const (
	// cubicScale is twice CUBIC's C, in packets per second cubed. A RoCE packet has
	// between a half and three quarters of the payload of TCP's on the same link.
	cubicScale = 0.8
	// After calmScale rounds without a queue, the window would double in each.
	calmScale = 80

	// A drain comes after between these numbers of rounds above the target: the
	// further above, the sooner.
	soonestDrain, latestDrain = 4, 64

	// maxDelayCut is all that a drain to a quarter can show to be the flow's own doing.
	maxDelayCut = 1 - 1.5/4

	// maxJitterRTTs bounds the jitter that the target allows for, in round trips.
	maxJitterRTTs = 4
)

// adaptive is for a path of which nothing is known. Its window follows loss as CUBIC's
// does, and so holds its own beside TCP. It stops growing when the round trip reaches a
// target, which rests on the round trip that the path has without this flow's own queue.
type adaptive struct {
	window
	// unpacedMost and pacedMost take turns as window.most.
	unpacedMost, pacedMost packets
	paced                  bool

	// idle is the least round trip since the last drain, and lowest that of this round.
	idle, lowest time.Duration
	setupRTT     time.Duration
	jitter       jitter
	// The round trips of packets that leave before settledAt show this flow's own changes.
	settledAt Time

	// A drain is due when overdue reaches 1. While it lasts, drainedFrom is the round trip
	// that led to it.
	overdue     float64
	drainedFrom time.Duration

	// ai is the user's step, or derived. calm counts the rounds since the last cut or
	// queue, and regain is how many seconds CUBIC would take to undo that cut.
	ai     packets
	calm   int
	regain float64
	// best is the highest delivery rate, less what losses have cut since.
	best Rate
}

func newAdaptive(path Path, params Params) (Controller, error) {
	unpaced := path.MaxWindow
	path.MaxWindow = max(path.MaxWindow, path.MaxPaced)
	c := &adaptive{window: newWindow(path), idle: longestDuration, lowest: longestDuration, setupRTT: path.RTT}
	c.lossCut, c.lossTolerance = 0.3, 0.05
	if err := c.configure("adaptive", params); err != nil {
		return nil, err
	}
	c.ai, c.pacedMost, c.unpacedMost = c.step, c.most, min(c.most, max(packetsIn(unpaced, path.MTU), 1))
	return c, nil
}

func (c *adaptive) target() time.Duration {
	return max(c.path.allowance, c.idle+c.idle/2+c.pathJitter())
}

// pathJitter leaves out the stalls of busy hosts on a short path. To cover those with a
// larger window would only make small calls wait behind it. Set-up's round trip was measured
// by the kernels, and has a path's jitter but not a process's.
func (c *adaptive) pathJitter() time.Duration {
	return min(c.jitter.most, maxJitterRTTs*max(c.path.least, c.setupRTT))
}

func (c *adaptive) OnAck(a Ack) {
	roundEnded := c.measure(&a)
	if a.RTT > 0 {
		c.idle, c.lowest = min(c.idle, a.RTT), min(c.lowest, a.RTT)
		if a.SentAt >= c.settledAt && c.drainedFrom == 0 {
			c.jitter.add(a.RTT)
		}
	}
	// Slow start ends before jitter is known, and when it overflows a buffer the loss is heavy.
	if c.size >= c.threshold && c.queue.judge(&a, c.path.least+c.path.least/8+2*c.jitter.most) == standing {
		c.calm = 0
	}
	if roundEnded && c.lowest < longestDuration {
		c.endRound(&a)
	}
	if c.drainedFrom == 0 && c.path.latest <= c.target() {
		c.grow(&a)
	}
}

func (c *adaptive) endRound(a *Ack) {
	c.jitter.endRound(a.Now, max(c.path.hostDelay, c.idle)/2)
	switch target := c.target(); {
	case c.drainedFrom > 0:
		c.endDrain(a)
	case !a.Limited:
	case c.lowest <= target:
		c.calm++
	default:
		c.overdue += min(max(float64(c.lowest-target)/float64(target), 1.0/latestDrain), 1.0/soonestDrain)
	}
	if c.overdue >= 1 {
		c.overdue, c.drainedFrom = 0, c.lowest
	}
	c.lowest, c.best = longestDuration, max(c.best, c.path.delivered)

	// On a short path acknowledgements space the packets, and timers would only cost speed.
	c.paced = c.idle+c.pathJitter()/2 > c.path.hostDelay
	c.most = c.unpacedMost
	if c.paced {
		c.most = c.pacedMost
	}
	c.resize(c.size) // to within that
	c.step = orDerived(c.ai, c.nextStep(a.Now))
}

// endDrain takes the round trip of a flow that has withdrawn for the path's own. What delay
// is left is a longer route or the queue of others, and to yield to that would starve it.
func (c *adaptive) endDrain(a *Ack) {
	c.idle = c.path.latest
	if target := c.target(); c.drainedFrom > target {
		before := c.size
		c.cut(a.Now, a.Now, min(1-float64(target)/float64(c.drainedFrom), maxDelayCut))
		c.noteCut(before)
	} else {
		c.reclaim()
	}
	c.drainedFrom, c.settledAt = 0, a.Now.Add(2*c.drainedFrom)
	c.jitter.restart()
}

// reclaim has slow start win back half of the flow's rate, if others have filled a buffer that
// it had left empty. Additive increase would take minutes.
func (c *adaptive) reclaim() { c.threshold = max(c.threshold, c.best.packetsIn(c.idle/2, c.path.mtu)) }

// nextStep is the increase for the next round: CUBIC's, or more while no queue shows.
func (c *adaptive) nextStep(now Time) packets {
	step := min(stepFor(c.size), 1)
	if c.cutAt > math.MinInt64 {
		t := now.Sub(c.cutAt).Seconds() - c.regain
		step = max(step, packets(3*cubicScale*t*t*c.path.smoothed.Seconds()))
	}
	if calm := packets(c.calm) / calmScale; c.calm > 1 {
		step = max(step, stepFor(c.size)+c.size*calm*calm)
	}
	return min(step, c.size/2)
}

// noteCut starts the growth anew, if the window has shrunk from before.
func (c *adaptive) noteCut(before packets) {
	if c.size < before {
		c.lossDebt = min(c.lossDebt, lossBurst)
		c.calm, c.regain = 0, math.Cbrt(float64(before-c.size)/cubicScale)
		c.step, c.settledAt = orDerived(c.ai, c.nextStep(c.cutAt)), c.cutAt
		c.jitter.restart()
	}
}

func (c *adaptive) OnCongestion(s Signal) {
	before, starting := c.size, c.size < c.threshold
	if s.Kind == CNP { // a mark counts as a loss, of a packet that left a round trip ago
		c.cut(s.Now, s.Now.Add(-c.path.smoothed), c.lossCut)
	}
	// Hosts send in batches, and one that is lost is a run of packets. A window beyond the
	// receiver's socket loses a longer run whenever that host stalls.
	c.lossRun = 1.0 / 8
	if c.size > c.unpacedMost {
		c.lossRun = 1.0 / 2
	}
	c.onLoss(&s)
	if c.size < before {
		if starting { // it has filled a buffer, which it may never have seen empty
			c.jitter.up, c.overdue = swing{}, 1
		}
		c.best *= Rate(c.size / before)
		c.reclaim()
	}
	c.noteCut(before)
}

func (c *adaptive) Limit(Time) (Bytes, Rate) {
	window, rate := c.limit()
	if c.paced && c.size > c.initial {
		// These are the gains of RFC 9002, which leave it to the window to limit the flow.
		// The smoothed round trip would slow it down after each stall of a host.
		gain := Rate(1.25)
		if c.size < c.threshold {
			gain = 2
		}
		rate = gain * c.rateOver(max(c.idle, c.path.hostDelay))
	}
	if c.drainedFrom > 0 {
		window = max(window/4, c.path.mtu)
	}
	return window, rate
}
