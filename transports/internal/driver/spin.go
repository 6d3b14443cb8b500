package driver

import (
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/spin"
)

const (
	// maxSpin covers a peer that has parked: on a virtual machine, waking one takes
	// some 70 µs. With less, two ends that have both parked never spin again.
	maxSpin = 150 * time.Microsecond
	// A wait that ended within nearMiss, our own waking included, would have been
	// worth spinning for.
	nearMiss = 250 * time.Microsecond
	// maxSkips bounds how many waits go without spinning after spins have failed.
	maxSkips = 63

	// A spinner yields its core after yieldAfter.
	yieldAfter = 20 * time.Microsecond
	// One that moves bulk data yields every yieldBusy. The runtime wakes a thread for each goroutine
	// that becomes ready, and with no core free it could wait a whole time slice.
	yieldBusy = 100 * time.Microsecond

	// A spinner lets other goroutines run, or they could be 10 ms late. While another P
	// is idle they have that one, and a Gosched would only wake its thread. Then it waits
	// until just before the runtime would preempt it, which takes a signal as well.
	goschedAlone  = 200 * time.Microsecond
	goschedShared = 2 * time.Millisecond
	goschedSpare  = 8 * time.Millisecond
)

var yielding = spin.Policy{After: yieldAfter, Slow: 5 * time.Microsecond, Hogged: 500 * time.Microsecond}

// A spinner decides whether polling again is better than parking.
type spinner struct {
	core     spin.Core
	spinning bool
	// since is when the current wait began, or 0.
	since          cc.Time
	skips, backoff int

	// restedAt is when it last yielded, or had nothing to do.
	restedAt cc.Time

	// shareAt is when to think of other goroutines again, and sharedAt when they last ran.
	shareAt, sharedAt cc.Time
	running           [1]metrics.Sample
}

func (s *spinner) reset() { s.spinning = false }

// progress records that there was traffic.
func (s *spinner) progress(now cc.Time) {
	if s.since != 0 && now.Sub(s.since) < nearMiss {
		s.skips, s.backoff = 0, 0
	}
	s.spinning, s.since = false, 0
	s.share(now)
}

// movedBulk records a turn that only moved bulk data.
func (s *spinner) movedBulk(now cc.Time) {
	if now.Sub(s.restedAt) > yieldBusy {
		s.yield(now)
	}
}

// wait reports whether to poll again after a turn that found nothing. The
// engine's next work is at deadline.
func (s *spinner) wait(now, deadline cc.Time) bool {
	if !s.spinning {
		if s.core.Rationed {
			return false
		}
		s.since = now
		if s.skips > 0 {
			s.skips--
			return false
		}
		s.spinning = true
	}
	spun := now.Sub(s.since)
	if spun > maxSpin && deadline.Sub(now) > yieldAfter {
		s.backoff = min(2*s.backoff+1, maxSkips)
		s.spinning, s.skips = false, s.backoff
		return false
	}
	s.restedAt = now
	if s.core.Due(spun) {
		s.yield(now)
	}
	s.share(now)
	return true
}

func (s *spinner) yield(now cc.Time) { s.restedAt = cc.Time(s.core.Yield(time.Duration(now))) }

func (s *spinner) share(now cc.Time) {
	if now < s.shareAt {
		return
	}
	procs := runtime.GOMAXPROCS(0)
	s.shareAt = now.Add(goschedShared)
	if procs == 1 {
		s.shareAt = now.Add(goschedAlone)
	} else if now.Sub(s.sharedAt) < goschedSpare && s.spare(procs) {
		return
	}
	s.sharedAt = now
	runtime.Gosched()
}

// spare reports whether one of so many Ps is idle.
func (s *spinner) spare(procs int) bool {
	s.running[0].Name = "/sched/goroutines/running:goroutines"
	metrics.Read(s.running[:])
	v := s.running[0].Value
	return v.Kind() == metrics.KindUint64 && v.Uint64() < uint64(procs)
}
