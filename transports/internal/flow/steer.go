package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// maxSkewRTTs bounds the wait for a late packet, in round trips.
const maxSkewRTTs = 16

// steering is the state of a flow that takes many paths.
type steering struct {
	steerer cc.Steerer
	// skew follows the most by which a packet was overtaken.
	skew    time.Duration
	fadedAt cc.Time
	// judged says that the last resends were for packets that had been overtaken,
	// and not the timers' doing.
	judged bool
}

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
	path := s.steering.steerer.Steer()
	s.board.SetPath(seq, path)
	return path
}

// steered learns from a delivery how long its path takes, and how far behind the
// others it may be. A packet counts as lost only when it is twice as late.
func (s *Sender) steered(now cc.Time, ack *Ack, p recovery.Packet, certain bool) {
	st, rtt := s.steering, s.rtt.smoothed
	if now.Sub(st.fadedAt) >= rtt {
		st.skew, st.fadedAt = st.skew-st.skew/64, now
	}
	switch {
	case !certain && st.judged:
		st.skew, st.judged = max(st.skew, s.board.Skew), false // the wait was too short, so double it
	case !p.Resent:
		st.skew = max(st.skew, s.board.Newest().SentAt.Sub(p.SentAt))
		st.steerer.OnDelivery(p.Path, max(now.Sub(p.SentAt)-ack.Held, 1))
	}
	st.skew = min(st.skew, maxSkewRTTs*rtt/2)
}

func (s *Sender) setSkew() { s.board.Skew = max(2*s.steering.skew, s.rtt.smoothed) }

func (s *Sender) judge(overtaken bool) {
	if s.steering != nil {
		s.steering.judged = overtaken
	}
}
