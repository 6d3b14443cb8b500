package rdma

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
)

func TestWatchTellsADeadPathFromAPause(t *testing.T) {
	const never, timeout = time.Hour, 5 * time.Second
	for name, c := range map[string]struct {
		// The peer sleeps at first, and this end skips the timeouts of a while.
		peerSleeps, skipFrom, skipTo time.Duration
		failsAt                      time.Duration
	}{
		"the peer runs":      {failsAt: timeout},
		"the peer is paused": {peerSleeps: never, failsAt: never},
		"the peer wakes up":  {peerSleeps: 20 * time.Second, failsAt: 20*time.Second + timeout},
		"this end is paused": {skipFrom: time.Second, skipTo: 10 * time.Second, failsAt: 10*time.Second + timeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			var cause error
			w := &watch{socket: near, timeout: timeout, started: true, fail: func(err error) { cause = err }}
			go func() { _ = w.read(func() {}) }()
			wake := time.AfterFunc(c.peerSleeps, func() { _ = (&watch{socket: far}).read(func() {}) })
			defer w.stop()
			defer wake.Stop()

			at := time.Duration(0)
			for ; cause == nil && at < time.Minute; at += MaxTimeout {
				if at < c.skipFrom || at >= c.skipTo {
					w.stalled(cc.Time(time.Hour+at), "nothing is acknowledged")
				}
				time.Sleep(MaxTimeout)
				synctest.Wait()
			}
			if c.failsAt == never && cause != nil || c.failsAt != never && (!errors.Is(cause, transports.ErrDeadPath) || (at-c.failsAt).Abs() > 2*MaxTimeout) {
				t.Errorf("%s: after %v the cause is %v; want a dead path after %v", name, at, cause, c.failsAt)
			}
		})
	}
}

func TestWatchEndsWithItsSocket(t *testing.T) {
	for said, want := range map[string]string{"": transports.ErrPeerClosed.Error(), "\x02?": "broke the protocol"} {
		near, far := net.Pipe()
		go func() {
			_, _ = io.WriteString(far, said)
			_ = far.Close()
		}()
		if err := (&watch{socket: near}).read(func() {}); !strings.Contains(err.Error(), want) {
			t.Errorf("after %q the cause is %v, want %q", said, err, want)
		}
	}
}
