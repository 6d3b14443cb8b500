//go:build rxe

package rxetest

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// testIdleMemory measures what further connections add, each after a small and a large call.
func testIdleMemory(t *testing.T) {
	const count, most = 128, 32 << 10
	serveEcho(t, guestEnd)
	connect := func() {
		conn, err := rpc.Dial(t.Context(), fmt.Sprintf("rc://%v:%d?device=rxe0", guestIP, echoPort))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		checkEcho(t.Context(), t, conn, 64)
		checkEcho(t.Context(), t, conn, 100_003)
	}
	connect()
	own, queues := goMemory(), mappedQueues(t)
	for range count {
		connect()
	}
	own, queues = (goMemory()-own)/(2*count), (mappedQueues(t)-queues)/(2*count)
	t.Logf("each end takes %d bytes, and the driver maps %d for its queues", own, queues)
	if own+queues > most || queues == 0 {
		t.Errorf("want at most %d together", most)
	}
}

// goMemory includes registered memory, which lies in the heap.
func goMemory() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools last through one
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

func mappedQueues(t *testing.T) (size int) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile(`(?m)^(\w+)-(\w+) .*uverbs`).FindAllStringSubmatch(string(maps), -1) {
		start, _ := strconv.ParseInt(m[1], 16, 64)
		end, _ := strconv.ParseInt(m[2], 16, 64)
		size += int(end - start)
	}
	return size
}
