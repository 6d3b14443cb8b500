package flow

import "github.com/verbatim-rpc/verbatim/cc"

// Paths returns what a controller, which may be nil, asks for as a cc.Steerer.
func Paths(c cc.Controller) (n int, required bool) {
	if r, ok := c.(*cc.Reserved); ok {
		c = r.Controller
	}
	if steerer, ok := c.(cc.Steerer); ok {
		return steerer.Paths()
	}
	return 1, false
}

// Steer picks the path of the packet that Sent has just recorded. It is for flows
// with Config.Multipath.
func (s *Sender) Steer(seq Seq) uint8 {
	path := s.steerer.Steer()
	s.board.SetPath(seq, path)
	return path
}
