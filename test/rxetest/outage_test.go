//go:build rxe

package rxetest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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

// TestInterfaceDown sets down the interface of rxe itself. Its connections are to the guest and to the host.
func TestInterfaceDown(t *testing.T) {
	switch side() {
	case "":
		mustPass(t, runGuest(t, again(t, "guest"), "--host", again(t, "host")), t.Name())
		return
	case "host":
		serveEcho(t, hostEnd)
		awaitTurn(t, acceptTurn(t))
		return
	}
	serveEcho(t, guestEnd)
	defer passTurn(t, dialTurn(t))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dial := func(transport string, to end) *rpc.Conn {
		conn, err := rpc.Dial(ctx, fmt.Sprintf("%s://%v:%d?device=rxe0", transport, to.address, echoPort))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		checkEcho(ctx, t, conn, 64)
		return conn
	}
	var idle, busy []*rpc.Conn
	for _, to := range []end{guestEnd, hostEnd} {
		idle = append(idle, dial("rc", to), dial("ud", to))
		busy = append(busy, dial("rc", to), dial("ud", to))
	}
	var callers sync.WaitGroup
	var mended atomic.Bool
	defer callers.Wait()
	defer mended.Store(true)
	for _, conn := range busy { // the kernel ends an RC queue pair that sends at the wrong moment
		for _, size := range []int{64, 100_003, 1 << 20} {
			callers.Go(func() {
				for !mended.Load() && !t.Failed() {
					checkEcho(ctx, t, conn, size)
				}
			})
		}
	}
	succeed(t, "sleep 1; busybox ip link set eth0 down; sleep 1")
	for _, conn := range idle {
		for _, size := range []int{64, 1 << 20} {
			callers.Go(func() { checkEcho(ctx, t, conn, size) })
		}
	}
	succeed(t, "sleep 2; busybox ip link set eth0 up")
}
