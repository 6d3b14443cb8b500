package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

const (
	maxBackoff = 16

	// StallAfter is the silence after which a flow counts as stalled.
	StallAfter = time.Second
)

// lossTimer measures the silence since a flow last made progress.
type lossTimer struct {
	running bool
	// quietSince is the last progress; startedAt that or the last timeout; and
	// activeAt that or the last transmission.
	quietSince, startedAt, activeAt cc.Time
	probes, timeouts                int
	// lossSeen says that the receiver has since reported a loss.
	lossSeen bool
}

// doubtTimers is told of a delivery that may be of a packet's earlier
// transmission. If only the timers had given that up, they may be too short.
func (s *Sender) doubtTimers(now cc.Time) {
	if t := &s.timer; t.probes+t.timeouts > 0 && !t.lossSeen {
		s.patience = max(s.patience, min(2*now.Sub(t.quietSince), StallAfter))
	}
}

func (t *lossTimer) stop() { *t = lossTimer{} }

func (t *lossTimer) restart(now cc.Time) {
	*t = lossTimer{running: true, quietSince: now, startedAt: now, activeAt: now}
}

// An Expiry is a retransmission timeout.
type Expiry struct {
	// Count is the number of timeouts since the last progress, or 0 for none now.
	Count int
	// Stalled says that there was no progress for StallAfter.
	Stalled bool
}

// Expire runs the timers. Call it before Begin.
func (s *Sender) Expire(now cc.Time) Expiry {
	t := &s.timer
	switch {
	case now < s.timerDeadline():
		return Expiry{}
	case now < s.timeoutAt():
		t.probes++
		t.activeAt = now
		s.reordering.judged = false
		s.markProbe()
		return Expiry{}
	}
	s.reordering.judged = false
	t.timeouts++
	t.startedAt = now
	s.stats.Timeouts++
	oldest := s.board.Packet(s.board.Oldest())
	s.policy.OnTimeout(&s.board)
	s.board.MarkLost(s.board.Oldest())
	s.probe = true
	s.signal(cc.Signal{Now: now, Kind: cc.Timeout, SentAt: oldest.SentAt, Bytes: cc.Bytes(oldest.Size)})
	return Expiry{Count: t.timeouts, Stalled: now.Sub(t.quietSince) >= StallAfter}
}

// Stuck reports, at most once in MaxTimeout, that the oldest packet has not got through
// in the time of a timeout, whatever later ones have. The path may have changed.
func (s *Sender) Stuck(now cc.Time) bool {
	if !s.timer.running || now.Sub(s.stuckFrom) < s.timeoutWait() {
		return false
	}
	s.stuckFrom = now.Add(max(s.cfg.MaxTimeout-s.timeoutWait(), 0))
	return true
}

// markProbe resends the last packet in flight. Its arrival either repairs the
// loss or makes the receiver report it.
func (s *Sender) markProbe() {
	for seq := s.board.Next(); seq > s.board.Oldest() && s.board.Lost() == 0; seq-- {
		if s.board.Packet(seq-1).State == recovery.InFlight {
			s.board.MarkLost(seq - 1)
		}
	}
	s.probe = true
}

func (s *Sender) timerDeadline() cc.Time {
	t := &s.timer
	if !t.running {
		return cc.Never
	}
	if s.board.InFlight() == 0 && s.board.Lost() > 0 {
		return cc.Never // only the pacer is to be waited for
	}
	if t.timeouts > 0 {
		return s.timeoutAt()
	}
	wait := s.probeWait()
	if !s.lastPrompt {
		wait += s.cfg.Timing.AckAllowance
	}
	return max(min(t.activeAt.Add(wait<<min(t.probes, maxBackoff)), s.timeoutAt()), t.quietSince.Add(s.patience))
}

func (s *Sender) probeWait() time.Duration {
	return max(2*s.rtt.smoothed+2*s.rtt.variation, s.board.Skew, s.cfg.Timing.MinProbe)
}

func (s *Sender) timeoutWait() time.Duration {
	return max(3*s.rtt.smoothed+4*s.rtt.variation+s.cfg.Timing.AckAllowance, s.cfg.Timing.MinTimeout)
}

func (s *Sender) timeoutAt() cc.Time {
	// The cap limits the backoff, and never cuts into the path's own delay.
	wait := min(s.timeoutWait()<<min(s.timer.timeouts, maxBackoff), max(s.cfg.MaxTimeout, 3*s.rtt.smoothed))
	return s.timer.startedAt.Add(wait)
}
