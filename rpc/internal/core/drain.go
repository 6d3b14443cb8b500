package core

import (
	"slices"
	"time"
)

// watchDrain closes a draining connection that has had no work and no progress for linger.
func (c *Conn) watchDrain(linger time.Duration) {
	var before uint64
	var look func()
	working := true
	look = func() {
		now := c.link.Stats().Progress
		c.mu.Lock()
		now += c.moved + c.messages
		worked := working || now != before
		before, working = now, c.hasWork()
		busy := worked || working
		if busy && c.cause == nil {
			c.setTimer(linger, look)
		}
		c.mu.Unlock()
		if !busy {
			_ = c.Close() // nothing is in progress on it
		}
	}
	c.setTimer(0, look)
}

// hasWork reports whether a call has its request, or waits for memory for it. A request that is
// only announced may never come.
func (c *Conn) hasWork() bool {
	return slices.ContainsFunc(c.offers.Keys(), func(id streamID) bool { return c.offers.Get(id).claim != nil }) ||
		slices.ContainsFunc(c.streams.Keys(), func(id streamID) bool {
			s := c.streams.Get(id)
			return s.started && (!s.KeepsRequest || !s.awaitsPeer())
		})
}
