//go:build rxe

package rxetest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// testOutage takes the host's end of the link down, under calls that keep both directions busy.
func testOutage(t *testing.T) {
	const outage = 3 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var started, callers sync.WaitGroup
	mended := make(chan struct{})
	defer callers.Wait()
	defer close(mended)
	for _, transport := range []string{"rc", "ud"} {
		conn, err := rpc.Dial(ctx, fmt.Sprintf("%s://%v:%d?device=soft", transport, guestIP, echoPort))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		for _, size := range []int{64, 100_003, 1 << 20} {
			started.Add(1)
			callers.Go(func() {
				checkEcho(ctx, t, conn, size)
				started.Done()
				var longest time.Duration
				for over := false; !over && !t.Failed(); {
					select {
					case <-mended:
						over = true
					default:
					}
					start := time.Now()
					checkEcho(ctx, t, conn, size)
					longest = max(longest, time.Since(start))
				}
				t.Logf("%s: a call of %d bytes took %v", transport, size, longest)
				if longest < outage*2/3 {
					t.Error("no call met the outage")
				}
			})
		}
	}
	started.Wait()
	succeed(t, fmt.Sprintf("busybox ip link set tap0 down; sleep %d; busybox ip link set tap0 up", outage/time.Second))
}
