package main

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// aimd adds a packet to its window each round trip, and halves it on a loss or
// on a round trip that is longer than maxRTT.
type aimd struct {
	path   cc.Path
	maxRTT time.Duration
	window cc.Bytes
	cutAt  cc.Time
}

func newAIMD(path cc.Path, params cc.Params) (cc.Controller, error) {
	c := &aimd{path: path, maxRTT: 10 * time.Millisecond, window: min(10*path.MTU, path.MaxWindow)}
	for name, value := range params { // a server gets these from its clients
		if name != "max_rtt" {
			return nil, fmt.Errorf("aimd has no parameter %q, only max_rtt", name)
		}
		var err error
		c.maxRTT, err = time.ParseDuration(value)
		if err != nil || c.maxRTT <= 0 {
			return nil, fmt.Errorf("aimd: max_rtt must be a positive duration, such as 2ms, not %q", value)
		}
	}
	return c, nil
}

func (c *aimd) OnAck(a cc.Ack) {
	if a.RTT > c.maxRTT {
		c.halve(a.Now, a.SentAt)
	} else if a.Limited { // a window that is not used proves nothing
		c.window = min(c.window+max(c.path.MTU*a.Bytes/c.window, 1), c.path.MaxWindow)
	}
}

func (c *aimd) OnCongestion(s cc.Signal) { c.halve(s.Now, s.SentAt) }

func (c *aimd) Limit(cc.Time) (cc.Bytes, cc.Rate) { return c.window, cc.Unpaced }

// halve ignores packets that left before the last cut, which answered for them.
func (c *aimd) halve(now, sentAt cc.Time) {
	if sentAt >= c.cutAt {
		c.window, c.cutAt = max(c.window/2, c.path.MTU), now
	}
}
