package cc

import (
	"math"
	"time"
)

// Time is an instant on a monotonic clock, in nanoseconds. Engines never read
// a clock: sockets pass in the real one and tests a virtual one.
type Time int64

// Never is the deadline of something that waits for no timer.
const Never Time = math.MaxInt64

// Add returns the instant d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time that passed from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Bytes is an amount of payload.
type Bytes int64

// Rate is a speed in bytes per second.
type Rate float64

// Unpaced is the rate of a flow that only its window limits.
const Unpaced Rate = 0

// RateOf returns the rate at which n bytes take d, which must be positive.
func RateOf(n Bytes, d time.Duration) Rate { return Rate(float64(n) / d.Seconds()) }

// TimeFor returns how long n bytes take at rate r, which must be positive.
func (r Rate) TimeFor(n Bytes) time.Duration {
	return time.Duration(float64(n) / float64(r) * float64(time.Second))
}

// BytesIn returns how much is sent at rate r in d.
func (r Rate) BytesIn(d time.Duration) Bytes { return Bytes(float64(r) * d.Seconds()) }

// packets is an amount of payload in units of the path's MTU.
type packets float64

func packetsIn(n, mtu Bytes) packets { return packets(n) / packets(mtu) }

func (p packets) bytes(mtu Bytes) Bytes { return Bytes(p * packets(mtu)) }

// per returns the rate of p packets every d, which must be positive.
func (p packets) per(d time.Duration, mtu Bytes) Rate {
	return Rate(float64(p) * float64(mtu) * float64(time.Second) / float64(d))
}

// packetsIn returns how much is sent at rate r in d.
func (r Rate) packetsIn(d time.Duration, mtu Bytes) packets {
	return packets(float64(r) * float64(d) / (float64(mtu) * float64(time.Second)))
}
