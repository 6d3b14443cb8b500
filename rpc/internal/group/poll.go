package group

import (
	"cmp"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
)

// polledTogether reports whether one goroutine can poll for all of a new call's replies.
func (c *Call) polledTogether() bool {
	var first *core.Conn
	for l := range c.sender.connections {
		first = cmp.Or(first, l.conn)
		if !l.conn.PolledWith(first) {
			return false
		}
	}
	return true
}

// poll reads replies until the call is settled or cancel is closed. It spares a lone caller the
// switches to other goroutines and back.
func (c *Call) poll(cancel <-chan struct{}) {
	s := c.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range c.answers {
		if l := c.answers[i].awaited; l != nil {
			l.calls.Divert(s.pollWake)
			s.diverted = append(s.diverted, l)
		}
	}
	for ok := len(s.diverted) > 0; ok && !c.settled(); {
		s.mu.Unlock()
		ok = s.diverted[0].conn.Wait(s.pollWake, cancel)
		s.mu.Lock()
		for _, l := range s.diverted {
			l.takeReplies()
		}
		s.advance()
	}
	for _, l := range s.diverted {
		l.calls.Divert(nil)
		l.takeReplies()
	}
	clear(s.diverted)
	s.diverted, s.polling = s.diverted[:0], false
	s.advance()
	for l := range s.connections {
		if s.unsettled > 0 { // others have made calls meanwhile, and someone must poll for them
			l.conn.Wake()
		}
	}
}
