package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// rttEstimator smooths round trips with the gains of RFC 6298.
type rttEstimator struct {
	smoothed, variation, least time.Duration
	measured                   bool
}

func (e *rttEstimator) init(guess time.Duration) {
	*e = rttEstimator{smoothed: guess, variation: guess / 2, least: guess}
}

func (e *rttEstimator) add(sample time.Duration) {
	if !e.measured {
		e.init(sample)
		e.measured = true
		return
	}
	e.least = min(e.least, sample)
	e.variation += ((e.smoothed - sample).Abs() - e.variation) / 4
	e.smoothed += (sample - e.smoothed) / 8
}

// rateEstimator follows the peak of the delivery rate, which it measures over
// one round trip at a time.
type rateEstimator struct {
	peak  cc.Rate
	since cc.Time
	bytes cc.Bytes
}

// add reports whether a measurement ended.
func (e *rateEstimator) add(now cc.Time, n cc.Bytes, rtt time.Duration) bool {
	e.bytes += n
	elapsed := now.Sub(e.since)
	if elapsed <= rtt {
		return false
	}
	e.peak = max(cc.RateOf(e.bytes, elapsed), e.peak*15/16)
	e.since, e.bytes = now, 0
	return true
}
