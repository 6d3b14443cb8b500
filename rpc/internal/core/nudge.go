package core

import (
	"context"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
)

const (
	// A connection is busy while it has more than busyCalls in progress.
	busyCalls = 8
	// A call that has waited for one or two periods of nudgeEvery is nudged.
	nudgeEvery = time.Millisecond
	// A call with less than longTimeout is watched at once. So is one with no deadline, since a
	// timer where there was none slows Go's scheduler.
	longTimeout = 50 * nudgeEvery
)

// A nudger spares the quick calls of a busy connection the watch on their contexts, which costs a
// channel and a select. It wakes those that turn out slow, and they then begin to watch.
type nudger struct {
	timer *time.Timer
	// The calls up to done have been nudged, those up to due are next, and last is the latest.
	done, due, last streamID
}

// firstCancel returns what ends the first wait of a call that has just been opened.
func (c *Conn) firstCancel(ctx context.Context, s *Stream) <-chan struct{} {
	n := &c.nudger
	if s.Timeout < longTimeout || c.streams.Len() <= busyCalls {
		return ctx.Done()
	}
	if n.done == n.last {
		n.done, n.due, n.timer = c.lastID-1, c.lastID, time.AfterFunc(nudgeEvery, c.nudge)
	}
	n.last = c.lastID
	return nil
}

func (c *Conn) nudge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := &c.nudger
	for ; n.done < n.due; n.done++ {
		if s := c.streams.Get(n.done + 1); s != nil {
			channel.Signal(s.ready)
		}
	}
	n.due = n.last
	if n.done < n.due {
		n.timer.Reset(nudgeEvery)
	}
}
