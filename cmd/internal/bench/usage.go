package bench

import (
	"bytes"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// HeapSize stands for a service's own data. With an empty heap, the collector would run hundreds of
// times a second, and the benchmark would measure little else. Tests lower it, since they keep no figure.
var HeapSize = 64 << 20

var liveHeap = sync.OnceValue(func() []byte { return make([]byte, HeapSize) })

// prepareHeap gives this process the heap of a service that has run for a while: its
// live data, and as much room for garbage, whose pages are already mapped.
func prepareHeap() {
	liveHeap()
	runtime.KeepAlive(bytes.Repeat([]byte{1}, HeapSize))
	runtime.GC()
}

// usage is what some processes have used since they started.
type usage struct {
	mallocs uint64
	cpu     time.Duration
}

func ownUsage() usage {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return usage{stats.Mallocs, cpuTime(syscall.RUSAGE_SELF)}
}

// cpuTime is user and system time together.
func cpuTime(who int) time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(who, &used) // it fails only for bad arguments
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func microsEach(total time.Duration, count int64) float64 {
	return total.Seconds() * 1e6 / float64(count)
}
