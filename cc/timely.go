package cc

import "time"

func init() { Register(Algorithm{Name: "timely", Needs: SignalRTT, New: newTimely}) }

// hyperSteps is how many steps TIMELY takes at once while the queue keeps falling.
const hyperSteps = 5

// timely sets a rate by whether the round trip rises or falls, between two
// thresholds beyond which only its length counts.
type timely struct {
	throttle
	drain drain

	low, high, minRTT time.Duration // or derived
	delta             Rate          // or derived
	alpha, beta       float64
	hyperAfter        int

	previous time.Duration
	// diff is the average change from one sample to the next, in nanoseconds.
	diff float64
	// falling counts the samples in a row that were below the one before.
	falling int
}

func newTimely(path Path, params Params) (Controller, error) {
	t := &timely{
		throttle: newThrottle(path),
		low:      derived, high: derived, minRTT: derived, delta: derived,
		alpha: 0.875, beta: 0.8, hyperAfter: 5,
	}
	err := t.configure("timely", params,
		durationParam("t_low", &t.low, time.Nanosecond),
		durationParam("t_high", &t.high, time.Nanosecond),
		durationParam("min_rtt", &t.minRTT, time.Nanosecond),
		rateParam("delta", &t.delta),
		fractionParam("alpha", &t.alpha, 0.001, 1),
		fractionParam("beta", &t.beta, 0.001, 1),
		countParam("hyper_after", &t.hyperAfter, 0, 1000),
	)
	if err != nil {
		return nil, err
	}
	if t.high != derived && t.low >= t.high {
		return nil, errOrder("timely", "t_low", "t_high")
	}
	return t, nil
}

func (t *timely) thresholds() (low, high time.Duration) {
	low = orDerived(t.low, t.path.tolerable())
	high = orDerived(t.high, 2*low)
	return min(low, high), high
}

func (t *timely) OnAck(a Ack) {
	roundEnded := t.measure(&a)
	if roundEnded && t.low == derived {
		t.drain.onRound(&a, &t.path)
	}
	low, high := t.thresholds()
	switch t.queue.judge(&a, low) {
	case short:
		t.grow(&a)
		// The filter lets one long sample through per round, so short ones get no more.
		if a.RTT > 0 && (roundEnded || !t.queue.filter) {
			t.update(a.RTT, low, high)
		}
	case standing:
		if t.low != derived || t.throttled() || !t.path.slight() {
			t.update(t.queue.delay, low, high)
		}
	}
}

func (t *timely) update(rtt, low, high time.Duration) {
	if t.previous == 0 {
		t.previous = rtt
	}
	t.falling++
	if rtt >= t.previous {
		t.falling = 0
	}
	t.diff = blend(t.diff, float64(rtt-t.previous), t.alpha)
	t.previous = rtt

	switch {
	case rtt < low:
		t.increase(1)
	case rtt > high:
		t.decrease(1 - float64(high)/float64(rtt))
	case t.diff > 0:
		t.decrease(t.diff / float64(orDerived(t.minRTT, high)))
	case t.hyperAfter > 0 && t.falling >= t.hyperAfter:
		t.increase(hyperSteps)
	default:
		t.increase(1)
	}
}

func (t *timely) increase(steps Rate) {
	if t.throttled() {
		t.raise(t.rate + steps*orDerived(t.delta, t.stepEvery(max(t.path.smoothed, t.path.tolerable()))))
	}
}

// decrease at most halves the rate: a steep gradient would make it negative.
func (t *timely) decrease(excess float64) { t.slow(min(t.beta*excess, 0.5)) }

func (t *timely) OnCongestion(s Signal) { t.onLoss(&s) }

func (t *timely) Limit(Time) (Bytes, Rate) {
	window, rate := t.limit()
	return t.drain.limit(window, t.path.mtu), rate
}
