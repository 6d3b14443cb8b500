package cc

import "time"

// A throttle is the rate of a rate-based controller, over a window.
//
// DCQCN and TIMELY start at the line rate and never exceed it. Where that is
// not known, the window stands in for it: the flow is unpaced until its first
// cut, which starts from the measured rate, and again once its rate is more
// than the window could use.
type throttle struct {
	window

	// rate is lineRate while the flow is not throttled.
	rate     Rate
	lineRate Rate // or Unpaced
	minRate  Rate // or derived
}

func newThrottle(path Path) throttle { return throttle{window: newWindow(path), minRate: derived} }

// configure applies params to the throttle and to a controller's own table.
func (t *throttle) configure(controller string, params Params, own ...param) error {
	own = append(own, rateParam("line_rate", &t.lineRate), rateParam("min_rate", &t.minRate))
	if err := t.window.configure(controller, params, own...); err != nil {
		return err
	}
	if t.lineRate != Unpaced && t.minRate >= t.lineRate {
		return errOrder(controller, "min_rate", "line_rate")
	}
	t.rate = t.lineRate
	return nil
}

func (t *throttle) throttled() bool { return t.rate != t.lineRate }

// slow takes a fraction off the rate, and returns the rate that it took it from.
func (t *throttle) slow(fraction float64) Rate {
	from := t.rate
	if t.lineRate == Unpaced {
		from = t.path.sending()
		if t.throttled() {
			from = min(from, t.rate)
		}
		t.resize(min(t.size, 2*max(t.path.peakFlight(), minInitial)))
	}
	t.threshold = min(t.threshold, t.size)
	floor := orDerived(t.minRate, t.least.per(t.path.smoothed, t.path.mtu))
	t.rate = max(from*Rate(1-fraction), floor, t.slowest())
	if t.lineRate != Unpaced {
		t.rate = min(t.rate, t.lineRate)
	}
	return from
}

// raise sets the rate of a throttled flow to one that is no lower.
func (t *throttle) raise(rate Rate) {
	top := t.lineRate
	if top == Unpaced {
		top = 2 * t.rateOver(t.path.smoothed)
	}
	t.rate = rate
	if rate >= top {
		t.rate = t.lineRate
	}
}

// stepEvery is the default increase of a rate that is raised every d.
func (t *throttle) stepEvery(d time.Duration) Rate {
	return stepFor(t.rate.packetsIn(d, t.path.mtu)).per(d, t.path.mtu)
}

// limit returns the window, and the lower of the two rates.
func (t *throttle) limit() (Bytes, Rate) {
	window, rate := t.window.limit()
	return window, slower(rate, t.rate)
}

// slower returns the lower of two rates, of which either may be Unpaced.
func slower(a, b Rate) Rate {
	if a == Unpaced || b != Unpaced && b < a {
		return b
	}
	return a
}
