package transports

import (
	"sync/atomic"
	"time"
)

// A Job is work that a message starts, such as a call's handler. A transport
// may always run it with a go statement. Waking another thread costs more than
// the network does, so the built-in ones run a job that is usually quick on the
// polling goroutine, and replace that goroutine if the job blocks.
type Job interface {
	Run()
	// Habit is shared by jobs of one kind. It is nil if they are expected to block.
	Habit() *Habit
}

const (
	// slowRun is about what a goroutine's start costs its neighbours.
	slowRun = 20 * time.Microsecond
	// slowStreak keeps an interrupt or a page fault from counting as a habit.
	slowStreak = 4
	// probation is how many quick runs earn back the polling goroutine.
	probation = 1024
)

// A Habit records whether jobs of one kind tend to be quick, as the zero value
// assumes. Its methods are safe for concurrent use; an update may get lost.
type Habit struct {
	streak, owed atomic.Int32
}

// Quick reports whether the next job may run on the polling goroutine.
func (h *Habit) Quick() bool { return h != nil && h.owed.Load() <= 0 }

// Blocked records that a job held up the polling goroutine.
func (h *Habit) Blocked() { h.owed.Store(probation) }

// Ran records how long a job took.
func (h *Habit) Ran(d time.Duration) {
	if d > slowRun {
		if h.streak.Add(1) >= slowStreak {
			h.streak.Store(0)
			h.Blocked()
		}
		return
	}
	if h.streak.Load() != 0 {
		h.streak.Store(0)
	}
	if h.owed.Load() > 0 {
		h.owed.Add(-1)
	}
}
