// Package conntest holds what the tests in real time share: a way to make a pair of
// links, a way to wait for a condition, and a check for leaks.
package conntest

import (
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Patience bounds each wait. Only a test that fails waits so long, so it allows
// for a loaded machine and for an emulated one.
const Patience = 2 * time.Minute

// Eventually waits until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !settles(Patience, done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func settles(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// CheckLeaks fails the test if it ends with more goroutines, descriptors or pool
// buffers than it has now. Those belong to the process, so no other test may run
// in parallel. Call it before whatever else has a cleanup.
func CheckLeaks(t testing.TB) {
	t.Helper()
	// The runtime opens its poller's descriptors with the first that needs them.
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_, _ = r.Close(), w.Close()
	goroutines, files, held := goleak.IgnoreCurrent(), descriptors(), mem.Held()
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		const limit = Patience / 8
		if !settles(limit, func() bool { return mem.Held() <= held }) {
			t.Errorf("%d bytes of pool buffers leaked", mem.Held()-held)
		}
		if !settles(limit, func() bool { return descriptors() <= files }) {
			t.Errorf("%d descriptors leaked", descriptors()-files)
		}
		var err error
		if !settles(limit, func() bool { err = goleak.Find(goroutines); return err == nil }) {
			t.Error(err)
		}
	})
}

// descriptors is 0 on a system that does not list them.
func descriptors() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}

var noise struct {
	sync.Mutex
	bytes []byte
}

// Pattern returns size bytes that depend on seed and never repeat themselves.
// They are shared, and must not be changed.
func Pattern(seed, size int) []byte {
	const shifts = 1 << 16
	noise.Lock()
	defer noise.Unlock()
	if len(noise.bytes) < size+shifts {
		// The generator starts anew, so earlier results stay equal to later ones.
		noise.bytes = make([]byte, size+size/8+shifts)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise.bytes) // it never fails
	}
	return noise.bytes[seed*31%shifts:][:size:size]
}
