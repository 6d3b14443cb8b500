package bench

import (
	"cmp"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spin"
)

// Each power of two of nanoseconds has 2^precision buckets, which is within 1.6%.
const (
	precision  = 6
	maxLatency = 1<<36 - 1
	// maxErrors stops a caller whose connection is gone.
	maxErrors = 1000
)

// A recorder keeps one caller's latencies, without allocating.
type recorder struct {
	// caller numbers the goroutine, and callers is how many it makes the calls of.
	callers, caller int
	stop            *atomic.Bool
	// schedule is nil in a closed loop.
	schedule      *schedule
	calls, errors int64
	firstError    error
	buckets       [(36 - precision + 1) << precision]uint32
}

// loop times call, again and again: on the schedule, or else at least once and
// with one reading of the clock for each call.
func (r *recorder) loop(call func() error) {
	if r.schedule != nil {
		r.schedule.follow(r, call)
		return
	}
	for start := spin.Now(); ; {
		err := call()
		end := spin.Now()
		r.add(end-start, err)
		start = end
		if r.done() {
			return
		}
	}
}

func (r *recorder) done() bool { return r.stop.Load() || r.errors >= maxErrors }

func (r *recorder) add(latency time.Duration, err error) {
	if err != nil {
		r.errors++
		r.firstError = cmp.Or(r.firstError, err)
		return
	}
	r.calls++
	ns := uint64(min(latency, maxLatency))
	shift := max(bits.Len64(ns)-precision-1, 0)
	r.buckets[shift<<precision+int(ns>>shift)]++
}

func (r *recorder) merge(other *recorder) {
	r.calls += other.calls
	r.errors += other.errors
	r.firstError = cmp.Or(r.firstError, other.firstError)
	for i, n := range other.buckets {
		r.buckets[i] += n
	}
}

// quantile is in microseconds.
func (r *recorder) quantile(q float64) float64 {
	rank := int64(q * float64(r.calls-1))
	for i, n := range r.buckets {
		rank -= int64(n)
		if rank < 0 {
			return micros(i)
		}
	}
	return 0
}

// micros returns the middle of a bucket.
func micros(bucket int) float64 {
	shift := max(bucket>>precision-1, 0)
	return (float64(bucket-shift<<precision) + 0.5) * float64(int64(1)<<shift) / 1e3
}
