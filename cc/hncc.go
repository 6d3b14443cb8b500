package cc

import "time"

func init() { Register(Algorithm{Name: "hncc", Needs: SignalRTT | SignalGrants, New: newHNCC}) }

// hncc leaves the last hop to the receiver's reservations, and sets a rate for the
// congestion that no one receiver sees: delay beyond what those allow, and marks.
type hncc struct {
	throttle

	target                time.Duration // or derived
	beta, maxMDF, markCut float64
	delta                 Rate // or derived

	// The rate was last cut at slowedAt, from before.
	slowedAt Time
	before   Rate
}

func newHNCC(path Path, params Params) (Controller, error) {
	h := &hncc{
		throttle: newThrottle(path), target: derived, delta: derived,
		beta: defaultBeta, maxMDF: defaultMaxMDF, markCut: 0.125,
	}
	r := newReservation(path)
	err := h.configure("hncc", params, append(r.params(path.MTU),
		durationParam("target", &h.target, time.Nanosecond),
		fractionParam("beta", &h.beta, 0.001, 1),
		fractionParam("max_mdf", &h.maxMDF, 0.001, 0.99),
		fractionParam("mark_cut", &h.markCut, 0, 0.99),
		rateParam("delta", &h.delta),
	)...)
	if err != nil {
		return nil, err
	}
	return r.around(h, path.MTU, h.hostDelay()), nil
}

func (h *hncc) OnAck(a Ack) {
	roundEnded := h.measure(&a)
	target := orDerived(h.target, reservedDelay(&h.path))
	switch h.queue.judge(&a, target) {
	case short:
		h.grow(&a)
		if roundEnded && h.throttled() && a.SentAt >= h.slowedAt {
			step := orDerived(h.delta, h.stepEvery(max(h.path.smoothed, h.path.tolerable())))
			h.raise(h.rate + max(step, (h.before-h.rate)/8))
		}
	case standing:
		if a.SentAt >= h.slowedAt && (h.target != derived || h.throttled() || !h.path.slight()) {
			h.slowedAt, h.before = a.Now, h.slow(excess(h.queue.delay, target, h.beta, h.maxMDF))
		}
	}
}

func (h *hncc) OnCongestion(s Signal) {
	if s.Kind != CNP {
		h.onLoss(&s)
	} else if h.markCut > 0 && s.Now.Sub(h.slowedAt) >= h.path.smoothed {
		h.slowedAt, h.before = s.Now, h.slow(h.markCut)
	}
}

func (h *hncc) Limit(Time) (Bytes, Rate) { return h.limit() }
