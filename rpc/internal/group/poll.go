package group

import (
	"cmp"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
)

// polledTogether reports whether one goroutine can poll for all of a new call's replies.
func (c *Call) polledTogether() bool {
	var first *core.Conn
	for conn := range c.sender.connections {
		first = cmp.Or(first, conn.core)
		if !conn.core.PolledWith(first) {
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
		if conn := c.answers[i].awaited; conn != nil {
			conn.calls.Divert(s.pollWake)
			s.diverted = append(s.diverted, conn)
		}
	}
	for ok := len(s.diverted) > 0; ok && !c.settled(); {
		s.mu.Unlock()
		ok = s.diverted[0].core.Wait(s.pollWake, cancel)
		s.mu.Lock()
		for _, conn := range s.diverted {
			conn.takeReplies()
		}
		s.advance()
	}
	for _, conn := range s.diverted {
		conn.calls.Divert(nil)
		conn.takeReplies()
	}
	clear(s.diverted)
	s.diverted, s.polling = s.diverted[:0], false
	s.advance()
	for conn := range s.connections {
		if s.unsettled > 0 { // others have made calls meanwhile, and someone must poll for them
			conn.core.Wake()
		}
	}
}
