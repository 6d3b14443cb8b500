package interop

import (
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
)

// A deadline is a time that can be moved while others wait for it. The zero value
// never comes.
type deadline struct {
	mu sync.Mutex
	// passed is closed at the deadline, and replaced only if that is then moved.
	passed chan struct{}
	timer  *time.Timer
	// sets tells a timer that fired late that the deadline has been moved.
	sets uint64
}

func (d *deadline) expired() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.passed == nil {
		d.passed = make(chan struct{})
	}
	return d.passed
}

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sets++
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.passed == nil || channel.Closed(d.passed) {
		d.passed = make(chan struct{})
	}
	switch left, sets := time.Until(t), d.sets; {
	case t.IsZero():
	case left <= 0:
		close(d.passed)
	default:
		d.timer = time.AfterFunc(left, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.sets == sets {
				close(d.passed)
			}
		})
	}
}
