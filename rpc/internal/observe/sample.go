package observe

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/spin"
)

// Timing every call would slow the smallest by a fifth. So a process times up to sampleSize calls
// in a samplePeriod. If there are more, it starts to time those that are still in flight a period later.
const (
	sampleSize   = 32
	samplePeriod = 10 * time.Millisecond
)

// A Sweeper has calls that are not being timed.
type Sweeper interface{ Sweep() }

var sampler struct {
	// full is read by every call, and rarely written.
	full atomic.Bool
	_    [64]byte

	mu    sync.Mutex
	began time.Duration
	count int
	// timing says that a timer will end the period, and sweep those that are due.
	timing bool
	due    []Sweeper
}

// Sample reports whether a new call is to be timed from its start.
func Sample() bool { return !sampler.full.Load() && takeSample() }

func takeSample() bool {
	s := &sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := spin.Now(); t-s.began >= samplePeriod {
		s.began, s.count = t, 0
	}
	s.count++
	if s.count > sampleSize {
		s.full.Store(true)
		setTimer()
	}
	return s.count <= sampleSize
}

// SweepSoon has w swept within a period.
func SweepSoon(w Sweeper) {
	s := &sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = append(s.due, w)
	setTimer()
}

func setTimer() {
	if !sampler.timing {
		sampler.timing = true
		time.AfterFunc(samplePeriod, sweep)
	}
}

func sweep() {
	s := &sampler
	s.mu.Lock()
	due := s.due
	s.due, s.timing = nil, false
	s.full.Store(false)
	s.mu.Unlock()
	for _, w := range due {
		w.Sweep()
	}
}
