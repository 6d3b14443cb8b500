// Package conntest holds what the tests in real time share: a way to make a pair of
// links, and a check for leaks.
package conntest

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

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
		const limit = testutil.Patience / 8
		if !testutil.Settles(limit, func() bool { return mem.Held() <= held }) {
			t.Errorf("%d bytes of pool buffers leaked", mem.Held()-held)
		}
		if !testutil.Settles(limit, func() bool { return descriptors() <= files }) {
			t.Errorf("%d descriptors leaked", descriptors()-files)
		}
		var err error
		if !testutil.Settles(limit, func() bool { err = goleak.Find(goroutines); return err == nil }) {
			t.Error(err)
		}
	})
}

// descriptors is 0 on a system that does not list them.
func descriptors() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}
