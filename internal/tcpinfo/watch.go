package tcpinfo

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// looks is how often a Watch looks at its socket within the timeout.
const looks = 10

// state is what the kernel knows of a connection's peer.
type state struct {
	// heard counts its segments.
	heard              uint32
	queued, unanswered bool
}

// A Watch takes over from [WatchPeer] while a socket has data to send. The kernel's own limit
// would also end a connection whose peer is paused, and has let its buffer fill.
type Watch struct {
	fd      int
	timeout time.Duration
	fail    func(error)
	running atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	heard   uint32
	heardAt time.Time
}

// WatchWrites returns a watch that calls fail when the machine of fd's peer has been silent
// for the timeout.
func WatchWrites(fd int, timeout time.Duration, fail func(error)) *Watch {
	limitRetransmission(fd, 0)
	return &Watch{fd: fd, timeout: timeout, fail: fail}
}

// Wrote is to be called after each write. It is cheap.
func (w *Watch) Wrote() {
	if w.running.Load() || w.running.Swap(true) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heardAt, w.timer = time.Now(), time.AfterFunc(w.timeout/looks, w.look)
}

// Stop is to be called before fd is closed.
func (w *Watch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *Watch) look() {
	if w.silent() {
		w.fail(fmt.Errorf("lost the peer: its machine has been silent for %v, which is rpc.PeerTimeout", w.timeout))
	}
}

func (w *Watch) silent() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return false
	}
	w.running.Store(false) // first, so that a write which the kernel does not show yet starts it again
	s := stateOf(w.fd)
	if s.heard != w.heard {
		w.heard, w.heardAt = s.heard, time.Now()
	}
	if s.queued && !w.running.Swap(true) {
		w.timer.Reset(w.timeout / looks)
	}
	return s.unanswered && time.Since(w.heardAt) >= w.timeout
}
