package cc

import (
	"math"
	"time"
)

func init() { Register(Algorithm{Name: "dcqcn", Needs: SignalCNP, New: newDCQCN}) }

const (
	// minPeriod is just above the 50 µs that a receiver leaves between CNPs, so
	// that a period without one means that there was no mark.
	minPeriod = 55 * time.Microsecond
	// periodsPerCounter is how many periods the default byte counter lasts.
	periodsPerCounter = 4
	// maxReplay is how many overdue increases are taken one by one. It is well
	// above the most steps of fast recovery, so the rest are alike.
	maxReplay       = 64
	maxFastRecovery = 32
)

// dcqcn cuts a rate at each CNP, and then raises it by a timer and a byte
// counter: first back towards the rate before the cut, and then beyond.
type dcqcn struct {
	throttle

	g float64
	// The publication's τ′ and T, and the least time between cuts; or derived.
	alphaPeriod, increasePeriod, cutInterval time.Duration
	byteCounter                              packets // B, or derived
	fastRecovery                             int     // F
	rateAI, rateHAI                          Rate    // or derived

	// alpha is as of slowedAt, the last cut: only the next one needs it.
	alpha    float64
	slowed   bool
	slowedAt Time
	target   Rate
	// period is the default of both timers: the time in which a change of rate
	// could draw a CNP. It is taken at a cut, when all flows see the same queue.
	period time.Duration

	// The timer last fired at tickedAt, and the byte counter holds counted.
	tickedAt              Time
	counted               packets
	timerCount, byteCount int64
}

func newDCQCN(path Path, params Params) (Controller, error) {
	d := &dcqcn{
		throttle: newThrottle(path), alpha: 1, g: 1.0 / 16, fastRecovery: 5,
		alphaPeriod: derived, increasePeriod: derived, cutInterval: derived,
		byteCounter: derived, rateAI: derived, rateHAI: derived,
	}
	err := d.configure("dcqcn", params,
		fractionParam("g", &d.g, 0.0001, 1),
		fractionParam("initial_alpha", &d.alpha, 0, 1),
		durationParam("alpha_period", &d.alphaPeriod, time.Microsecond),
		durationParam("increase_period", &d.increasePeriod, time.Microsecond),
		durationParam("cut_interval", &d.cutInterval, 0),
		sizeParam("byte_counter", &d.byteCounter, path.MTU),
		countParam("fast_recovery", &d.fastRecovery, 0, maxFastRecovery),
		rateParam("rate_ai", &d.rateAI),
		rateParam("rate_hai", &d.rateHAI),
	)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *dcqcn) OnAck(a Ack) {
	d.runTimer(a.Now)
	d.measure(&a)
	d.queue.judge(&a, d.path.tolerable())
	d.grow(&a)
	if !d.throttled() {
		return
	}
	d.counted += packetsIn(a.Bytes, d.path.mtu)
	counter := orDerived(d.byteCounter, max(d.rate.packetsIn(periodsPerCounter*d.period, d.path.mtu), 1))
	if d.counted >= counter {
		n := int64(d.counted / counter)
		d.counted -= packets(n) * counter
		d.increase(&d.byteCount, n)
	}
}

func (d *dcqcn) OnCongestion(s Signal) {
	if s.Kind != CNP {
		d.onLoss(&s)
		return
	}
	d.runTimer(s.Now)
	if d.slowed {
		quiet := s.Now.Sub(d.slowedAt)
		// By default just short of a period, so that steady marks never decay alpha.
		if quiet < orDerived(d.cutInterval, d.period*7/8) {
			return
		}
		if n := quiet / orDerived(d.alphaPeriod, d.period); n > 0 {
			d.alpha *= math.Pow(1-d.g, float64(n))
		}
	}
	d.target = max(d.slow(d.alpha/2), d.rate)
	d.alpha = blend(d.alpha, 1, d.g)
	d.period = max(d.path.smoothed+d.path.smoothed/2, minPeriod)
	d.slowed, d.slowedAt, d.tickedAt = true, s.Now, s.Now
	d.counted, d.timerCount, d.byteCount = 0, 0, 0
}

func (d *dcqcn) Limit(now Time) (Bytes, Rate) {
	d.runTimer(now)
	return d.limit()
}

// runTimer takes the increases that fell due by now.
func (d *dcqcn) runTimer(now Time) {
	period := orDerived(d.increasePeriod, d.period)
	if elapsed := now.Sub(d.tickedAt); d.throttled() && elapsed >= period {
		n := elapsed / period
		d.tickedAt = d.tickedAt.Add(n * period)
		d.increase(&d.timerCount, int64(n))
	}
}

// increase takes n events of the timer or of the byte counter, whose count it is.
func (d *dcqcn) increase(count *int64, n int64) {
	for range min(n, maxReplay) {
		*count++
		d.target += d.targetStep()
		d.raise((d.rate + d.target) / 2)
		if !d.throttled() {
			return
		}
	}
	if rest := n - maxReplay; rest > 0 {
		// By now the rate trails the target by one step.
		step := d.targetStep()
		*count += rest
		d.target += Rate(rest) * step
		d.raise(d.target - step)
	}
}

// targetStep is what the target gains at an event.
func (d *dcqcn) targetStep() Rate {
	f := int64(d.fastRecovery)
	if max(d.timerCount, d.byteCount) < f {
		return 0
	}
	additive := orDerived(d.rateAI, d.stepEvery(d.period))
	if both := min(d.timerCount, d.byteCount); both >= f {
		return orDerived(d.rateHAI, additive) * Rate(both-f+1)
	}
	return additive
}
