package testutil

import (
	"runtime"
	"testing"
)

// Allocations returns how often a call of f allocates in a steady state, as the mean of so many
// calls, rounded down. The caller compares that with limit.
func Allocations(limit float64, calls int, f func()) float64 {
	return Steady(limit, func() float64 { return testing.AllocsPerRun(calls, f) })
}

// AllocatedBytes returns what the process allocates while f runs.
func AllocatedBytes(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

// Steady returns the least of several counts of allocations, and stops at one within limit.
//
// Go counts for the whole process, so a count includes what happens only once or rarely: a pool
// or queue that grows, a new thread, the runtime's own work. When that happens is up to the
// scheduler, and no warm-up is sure to cover it. But it can only add to a count, whereas what the
// measured operation allocates is in every count.
func Steady(limit float64, count func() float64) float64 {
	const most = 8
	least := count()
	for i := 1; i < most && least > limit; i++ {
		least = min(least, count())
	}
	return least
}
