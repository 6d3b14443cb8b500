package driver

import (
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// slowRun is about what a goroutine's start costs its neighbours.
	slowRun = 20 * time.Microsecond
	// slowStreak keeps an interrupt or a page fault from counting as a habit.
	slowStreak = 4
	// probation is how many quick runs earn back the polling goroutine.
	probation = 1024
)

// quick reports whether the next job may run on the polling goroutine.
func quick(h *transports.Habit) bool { return h != nil && h.Owed.Load() <= 0 }

// blocked records that a job held up the polling goroutine.
func blocked(h *transports.Habit) { h.Owed.Store(probation) }

// ran records how long a job took. An update may get lost.
func ran(h *transports.Habit, d time.Duration) {
	if d > slowRun {
		if h.Slow.Add(1) >= slowStreak {
			h.Slow.Store(0)
			blocked(h)
		}
		return
	}
	if h.Slow.Load() != 0 {
		h.Slow.Store(0)
	}
	if h.Owed.Load() > 0 {
		h.Owed.Add(-1)
	}
}
