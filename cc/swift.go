package cc

import (
	"math"
	"time"
)

func init() { Register(Algorithm{Name: "swift", Needs: SignalRTT, New: newSwift}) }

// swift keeps the round trip at a target: below it the window grows additively,
// and above it shrinks by the excess, once per round trip.
type swift struct {
	window
	drain drain

	baseTarget   time.Duration // or derived
	beta, maxMDF float64
	// Flow scaling raises the target of a small window, since many small windows
	// queue more: by scaleRange at fs_min_window, and by nothing at fs_max_window.
	// In between, the share of the range is scaleSlope/√size - scaleOffset.
	scaleRange              time.Duration // or derived
	scaleSlope, scaleOffset float64
}

func newSwift(path Path, params Params) (Controller, error) {
	s := new(swift)
	if err := s.init("swift", path, params); err != nil {
		return nil, err
	}
	return s, nil
}

// init applies params to s, and to the own table of a controller that builds on it.
func (s *swift) init(controller string, path Path, params Params, own ...param) error {
	*s = swift{window: newWindow(path), baseTarget: derived, beta: defaultBeta, maxMDF: defaultMaxMDF, scaleRange: derived}
	var scaleMin, scaleMax packets = 0.1, 100
	err := s.configure(controller, params, append(own,
		durationParam("base_target", &s.baseTarget, time.Nanosecond),
		fractionParam("beta", &s.beta, 0.001, 1),
		fractionParam("max_mdf", &s.maxMDF, 0.001, 0.99),
		durationParam("fs_range", &s.scaleRange, 0),
		sizeParam("fs_min_window", &scaleMin, path.MTU),
		sizeParam("fs_max_window", &scaleMax, path.MTU),
	)...)
	if err != nil {
		return err
	}
	spread := inverseRoot(scaleMin) - inverseRoot(scaleMax)
	if spread <= 0 {
		return errOrder(controller, "fs_min_window", "fs_max_window")
	}
	s.scaleSlope = 1 / spread
	s.scaleOffset = s.scaleSlope * inverseRoot(scaleMax)
	return nil
}

func inverseRoot(n packets) float64 { return 1 / math.Sqrt(float64(n)) }

func (s *swift) target() time.Duration {
	base, unit := s.baseTarget, s.baseTarget
	if base == derived {
		// The backlog's part of the base grows for a small flow already.
		base = s.path.tolerable()
		unit = s.path.hostDelay + (base-s.path.allowance)/4
	}
	share := min(max(s.scaleSlope*inverseRoot(s.size)-s.scaleOffset, 0), 1)
	return base + time.Duration(share*float64(orDerived(s.scaleRange, 5*unit)))
}

func (s *swift) OnAck(a Ack) { s.react(&a, s.measure(&a)) }

// react sets the window by the round trip of an acknowledgement that was measured.
func (s *swift) react(a *Ack, roundEnded bool) {
	if roundEnded && s.baseTarget == derived {
		s.drain.onRound(a, &s.path)
	}
	target := s.target()
	switch s.queue.judge(a, target) {
	case short:
		s.grow(a)
	case standing:
		if delay := s.queue.delay; delay > target && (s.baseTarget != derived || !s.path.slight()) {
			s.cut(a.Now, a.SentAt, excess(delay, target, s.beta, s.maxMDF))
		}
	}
}

func (s *swift) OnCongestion(signal Signal) { s.onLoss(&signal) }

func (s *swift) Limit(Time) (Bytes, Rate) {
	window, rate := s.limit()
	return s.drain.limit(window, s.path.mtu), rate
}
