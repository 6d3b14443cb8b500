//go:build linux

package soak

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/cgroup"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A resource is something that a process could leak.
type resource int

const (
	goroutines resource = iota
	descriptors
	poolBytes
	heapBytes
	resources
)

func (r resource) String() string {
	return [...]string{"goroutines", "descriptors", "bytes of pool buffers", "bytes of heap"}[r]
}

type amounts [resources]int64

var (
	// endSlack is for what the runtime and the standard library keep once they have
	// needed it: dead goroutines, threads, timer heaps and tables for TLS.
	endSlack = amounts{heapBytes: mib}
	// restSlack is for open connections, whose queues keep the size of their busiest moment.
	restSlack = amounts{goroutines: 4, descriptors: 4, poolBytes: mib, heapBytes: 4 * mib}
)

// A usage is what a process holds, and what it runs on.
type usage struct {
	Held            amounts
	MaxProcs, Cores int
	// Quota is a percentage of one core, and no more than its cores have.
	Quota int
}

// A gauge measures its own process.
type gauge struct {
	// allocated is the pool of rpc.Alloc.
	allocated []byte
}

func newGauge() gauge {
	time.Sleep(time.Microsecond) // the first timer opens the runtime's poller
	buffer := rpc.Alloc(1)
	defer buffer.Release()
	again, region := mem.FindAllocated(buffer.Bytes())
	again.Release()
	return gauge{region}
}

func (g gauge) read() usage {
	// Descriptors come first, or a finalizer could close one that has leaked.
	held := amounts{descriptors: int64(len(must(os.ReadDir("/proc/self/fd")))), poolBytes: mem.Held()}
	for page := range slices.Chunk(g.allocated, mem.PageSize) {
		if buffer, _ := mem.FindAllocated(page[:1]); buffer != nil {
			held[poolBytes] += mem.PageSize
			buffer.Release()
		}
	}
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	held[goroutines], held[heapBytes] = int64(runtime.NumGoroutine()), int64(stats.HeapAlloc)-int64(len(g.allocated))
	quota := min(cgroup.Cores(os.DirFS("/")), float64(runtime.NumCPU()))
	return usage{held, runtime.GOMAXPROCS(0), runtime.NumCPU(), int(math.Round(100 * quota))}
}

func writeHeapProfile(path string) {
	file := must(os.Create(path))
	check(errors.Join(pprof.WriteHeapProfile(file), file.Close()))
}

// leaks describes what is held at the end and was not at the start.
func leaks(start, end amounts) (found []string) {
	for r := range resources {
		if end[r] > start[r]+endSlack[r] {
			found = append(found, fmt.Sprintf("%d %v, and began with %d", end[r], r, start[r]))
		}
	}
	return found
}

// growth describes what is higher throughout the last third of the samples than ever
// in the first.
func growth(samples []amounts) (found []string) {
	third := (len(samples) + 1) / 3
	if third == 0 {
		return nil
	}
	for r := range resources {
		var series []int64
		for _, sample := range samples {
			series = append(series, sample[r])
		}
		if slices.Min(series[len(series)-third:]) > slices.Max(series[:third])+restSlack[r] {
			found = append(found, fmt.Sprintf("%v: %d", r, series))
		}
	}
	return found
}

func TestGrowthIsToldFromNoise(t *testing.T) {
	for _, c := range []struct {
		series []int64
		grows  bool
	}{
		{[]int64{10}, false},
		{[]int64{10, 13, 16, 19, 22, 25}, true},
		{[]int64{10, 30, 30, 31, 30, 32}, false},
		{[]int64{10, 10, 10, 10, 10, 90}, false},
	} {
		var samples []amounts
		for _, n := range c.series {
			samples = append(samples, amounts{goroutines: n})
		}
		if found := growth(samples); (found != nil) != c.grows {
			t.Errorf("in %v, found %q", c.series, found)
		}
	}
}
