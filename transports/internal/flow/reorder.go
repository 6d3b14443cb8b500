package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// maxLateRTTs bounds the wait for a late packet, in round trips.
const maxLateRTTs = 16

// reordering follows the most by which a packet was overtaken and still arrived.
type reordering struct {
	late    time.Duration
	fadedAt cc.Time
	// judged says that the last resends were for packets that had been overtaken,
	// and not the timers' doing.
	judged bool
}

// noteOvertaken learns from the delivery of a packet that a later one had overtaken. If it is
// not certain that the packet's latest transmission arrived, its resend may have been needless.
func (s *Sender) noteOvertaken(now cc.Time, p recovery.Packet, certain bool) {
	r, rtt := &s.reordering, s.rtt.smoothed
	switch {
	case !p.Resent:
		r.late = max(r.late, s.board.Newest().SentAt.Sub(p.SentAt), rtt/16)
	case !certain && r.judged && (s.steerer != nil || now.Sub(p.SentAt) < s.rtt.least && !s.cfg.Merged):
		// The wait was too short, so double it.
		r.late, r.judged = max(r.late, s.board.Reordering, s.board.Skew, rtt/16), false
	}
}

// allowForReordering has a packet count as lost only when it is twice as late as any that arrived.
func (s *Sender) allowForReordering(now cc.Time) {
	r, rtt := &s.reordering, s.rtt.smoothed
	if now.Sub(r.fadedAt) >= rtt {
		r.late, r.fadedAt = r.late*63/64, now
	}
	r.late = min(r.late, maxLateRTTs*rtt/2)
	s.board.Reordering = 2 * r.late
	if s.steerer != nil {
		s.board.Skew = max(s.board.Reordering, rtt)
	}
}
