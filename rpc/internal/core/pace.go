package core

import (
	"sync/atomic"
	"time"
)

const (
	// A stream is dense while its sender spends no more than denseGap between messages, and a
	// nanosecond for each byte.
	denseGap = 4 * time.Microsecond
	// After longRun dense messages, more are likely enough to be worth waiting for.
	longRun = 256
	// fullBatch is how many bytes of records are worth a system call.
	fullBatch = maxBacklog / 2
)

var startup = time.Now()

// pace is how closely a stream's messages have followed each other.
type pace struct {
	// sentAt is when the link was last told of any.
	sentAt atomic.Int64
	// These are guarded by the connection's lock. allowed is the time that the messages since
	// then may have taken, and run counts the dense ones.
	allowed time.Duration
	run     int
}

// releaseAndSend unlocks after a stream's message. One that comes alone leaves at once. The
// poller sends a short run of them, and so gathers those that come while it wakes. In a long
// run the sender fills whole records and sends them itself, which needs no second core.
func (c *Conn) releaseAndSend(s *Stream, size int) {
	p := &s.pace
	p.allowed += denseGap + time.Duration(size)
	p.run++
	full := c.backlog >= fullBatch || size > InlineLimit
	if !c.wake && !full {
		c.release()
		return
	}
	if time.Since(startup)-time.Duration(p.sentAt.Load()) > p.allowed {
		p.run = 0
	}
	run := p.run
	p.allowed = 0
	c.release()
	switch {
	case run == 0 || full:
		c.link.Flush()
	case run < longRun:
		c.link.Wake()
	default:
		c.link.Defer()
	}
	p.sentAt.Store(int64(time.Since(startup)))
}
