// Package flow is the reliability that the soft RC engine and the UD transport
// share: a sender that joins a congestion controller, a recovery policy, a
// pacer and timers, and a receiver's record of what arrived. It does no I/O and
// knows no packet format.
package flow

import (
	"cmp"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// Seq numbers a flow's packets from 0.
type Seq = recovery.Seq

const (
	// MaxSpan is the furthest that a sender runs ahead of the oldest packet that
	// is not acknowledged, and so how much a receiver must keep track of.
	MaxSpan = 8192
	minSpan = 32
	// ackOverhead is the most that shares a packet's payload with an acknowledgement's bitmap.
	ackOverhead = 64
	// maxQuantum is what one batch holds.
	maxQuantum = 60 << 10

	// promptAfterLoss is how many packets ask for one after a loss: a tail loss
	// shows sooner when no acknowledgement may be dawdling.
	promptAfterLoss = 256
	// sampleEvery keeps the round trip measured on a flow of lone packets whose
	// acknowledgements do not say how long they were held.
	sampleEvery = 50 * time.Millisecond
)

// Config describes a flow.
type Config struct {
	Path cc.Path
	// Controller may be nil, for a fixed window.
	Controller cc.Controller
	Scheme     recovery.Scheme
	// MaxTimeout caps the backoff of the retransmission timer.
	MaxTimeout time.Duration
	// Echoes says that acknowledgements fill in Ack.Echo and Ack.Held.
	Echoes bool
	// Merged says that they speak for several receivers, of which the nearest may answer a
	// resend in less than the flow's round trip.
	Merged bool
	// Multipath says that the engine calls Steer. Paths must then be above 1 for
	// Controller, and Echoes be set.
	Multipath bool
	// Timing is Software if nil.
	Timing *Timing
}

// A Sender decides which packet of a flow leaves when.
//
// To send, call Begin, and then Next and Sent in turn until Next refuses.
type Sender struct {
	cfg    Config
	policy recovery.Policy
	board  recovery.Scoreboard
	rtt    rttEstimator
	rate   rateEstimator
	timer  lossTimer
	pacer  Pacer
	stats  cc.Stats

	reordering reordering
	// patience holds the timers back until a round trip has been measured, as Karn's
	// algorithm does. On a path that has become slower than they are, every packet
	// would otherwise be resent before its acknowledgement, and give no sample.
	patience time.Duration
	// stuckFrom is when Oldest last moved.
	stuckFrom cc.Time

	// These are nil in a flow that does not use them.
	reserved  *cc.Reserved
	permit    *permit
	steerer   cc.Steerer
	telemetry *telemetry
	// reported has the packets after Oldest that a bitmap has delivered.
	reported *bitset

	// permitted ends the new packets that the receiver allows.
	permitted Seq
	span      Seq
	window    cc.Bytes
	// quantum is how far the packets that leave now may run ahead of the pacer.
	quantum time.Duration
	// probe lets one packet past the window and the pacer.
	probe bool
	// heldUntil is when the pacer or a pause lets waiting data go, or Never.
	heldUntil   cc.Time
	pausedUntil cc.Time
	// limitedThrough is the last packet that was sent while data was held back.
	limitedThrough Seq

	unprompted   cc.Bytes
	promptedAt   cc.Time
	promptBudget int
	lastPrompt   bool
}

// Init readies s for a new flow.
func (s *Sender) Init(cfg Config) {
	cfg.Timing = cmp.Or(cfg.Timing, &Software)
	*s = Sender{cfg: cfg, policy: cfg.Scheme.New(), window: cfg.Path.MaxWindow, heldUntil: cc.Never, permitted: math.MaxUint64}
	s.rtt.init(cfg.Path.RTT)
	s.board.RTT, s.board.Jitter = cfg.Path.RTT, cfg.Timing.MinOvertake
	s.timer.stop()
	s.setSpan()
	if r, ok := cfg.Controller.(*cc.Reserved); ok {
		s.cfg.Controller, s.reserved = r.Controller, r
		s.permit = &permit{speculative: Seq((r.Speculative + cfg.Path.MTU - 1) / cfg.Path.MTU), retryAt: cc.Never}
	}
	if reader, ok := s.cfg.Controller.(cc.TelemetryReader); ok {
		s.telemetry = &telemetry{reader: reader}
	}
	if cfg.Multipath {
		s.steerer, s.reordering.late = s.cfg.Controller.(cc.Steerer), cfg.Path.RTT
	}
}

// Oldest is the first packet that is not acknowledged in order.
func (s *Sender) Oldest() Seq { return s.board.Oldest() }

// Unsent is the first packet that was never sent.
func (s *Sender) Unsent() Seq { return s.board.Next() }

// Begin reads the controller's limits for the packets that leave now.
func (s *Sender) Begin(now cc.Time) {
	s.heldUntil, s.quantum = cc.Never, 0
	if s.cfg.Controller == nil {
		return
	}
	window, rate := s.cfg.Controller.Limit(now)
	s.window = min(window, s.cfg.Path.MaxWindow)
	s.pacer.SetRate(now, rate)
	if rate > 0 {
		s.window = max(s.window, min(window, s.cfg.Path.MaxPaced))
		if s.pacer.ReadyAt() <= now && s.rtt.least > s.cfg.Timing.PacerQuantum { // a shorter path would feel it as a queue
			s.quantum = min(s.cfg.Timing.PacerQuantum, rate.TimeFor(min(maxQuantum, s.window/8, s.cfg.Path.MaxWindow/2)))
		}
	}
}

// Next returns the packet to send, if one may leave. Resends come first; fresh
// says whether packet Unsent exists.
func (s *Sender) Next(now cc.Time, fresh bool) (Seq, bool) {
	seq := s.board.FirstLost()
	isNew := seq == s.board.Next()
	switch {
	case isNew && !fresh:
		return 0, false
	case now < s.pausedUntil:
		s.heldUntil = s.pausedUntil
		return 0, false
	case s.probe && !isNew:
		return seq, true
	case s.board.InFlight() > 0 && s.board.InFlight() >= s.window,
		isNew && (seq-s.board.Oldest() >= s.span || seq >= s.permitted),
		!isNew && s.permit != nil && s.permit.holdsResends:
	case s.pacer.ReadyAt() > now.Add(s.quantum):
		s.heldUntil = s.pacer.ReadyAt()
	default:
		return seq, true
	}
	s.limitedThrough = s.board.Next()
	return 0, false
}

// A Transmission is what the header of a packet must say for its sender.
type Transmission struct {
	// Prompt asks the receiver to acknowledge at once.
	Prompt bool
	// Stamp comes back in Ack.Echo and in the header of a trimmed packet.
	Stamp uint32
}

// Sent records that the packet which Next named leaves with size bytes of
// payload. The caller may insist on a prompt acknowledgement.
func (s *Sender) Sent(now cc.Time, seq Seq, size int, prompt bool) Transmission {
	resent := seq < s.board.Next()
	s.stats.Packets++
	if resent {
		s.stats.Retransmissions++
	}
	s.unprompted += cc.Bytes(size)
	prompt = prompt || resent || s.promptBudget > 0 || s.patience > 0 ||
		s.unprompted >= min(s.window/4, s.cfg.Timing.PromptBytes) ||
		s.board.InFlight()+cc.Bytes(size) >= s.window ||
		seq-s.board.Oldest() >= s.span/2 && seq%8 == 0 ||
		!s.cfg.Echoes && now.Sub(s.promptedAt) >= sampleEvery
	if prompt {
		s.unprompted, s.promptedAt = 0, now
		s.promptBudget = max(0, s.promptBudget-1)
	}
	s.board.Sent(now, seq, size, prompt)
	s.pacer.charge(now, cc.Bytes(size), max(s.cfg.Timing.PacerSlack, s.quantum))
	s.probe, s.lastPrompt = false, prompt
	if !s.timer.running {
		s.timer.restart(now)
		s.stuckFrom = now
	}
	s.timer.activeAt = now
	return Transmission{Prompt: prompt, Stamp: uint32(s.board.Packet(seq).Order)}
}

// Pause takes back everything in flight, to be resent no sooner than until. It
// is for a receiver that was not ready, which is no sign of congestion.
func (s *Sender) Pause(until cc.Time) {
	s.board.MarkAllLost()
	s.pausedUntil = until
	s.timer.stop()
}

// Deadline is when to call Expire and try to send again.
func (s *Sender) Deadline() cc.Time {
	deadline := min(s.heldUntil, s.timerDeadline())
	if s.permit != nil {
		return min(deadline, s.permit.retryAt)
	}
	return deadline
}

// Stats describes the flow.
func (s *Sender) Stats() cc.Stats {
	stats := s.stats
	stats.RTT, stats.MinRTT = s.rtt.smoothed, s.rtt.least
	stats.Window, stats.Rate = s.window, s.pacer.rate
	return stats
}

func (s *Sender) setSpan() {
	path := &s.cfg.Path
	span := max(path.MaxWindow, path.MaxPaced) / path.MTU
	if s.cfg.Scheme.Selective { // what a bitmap leaves out would look lost
		span = min(span, 8*(path.MTU-ackOverhead))
	}
	if s.cfg.Scheme.BoundedByBDP {
		bdp := max(cc.Bytes(s.cfg.Timing.MinBDPSpan), 2*s.rate.peak.BytesIn(s.rtt.least)/path.MTU)
		// On several paths, the flow must go on while it waits for a late packet.
		span = min(span, bdp+2*s.rate.peak.BytesIn(s.board.Skew)/path.MTU)
	}
	s.span = Seq(min(max(span, minSpan), MaxSpan))
}
