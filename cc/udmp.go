package cc

import "time"

func init() { Register(Algorithm{Name: "udmp", Needs: SignalRTT, Multipath: true, New: newUDMP}) }

// udmp keeps one window for all its paths, by the delay that its gradient leads
// one to expect, and leaves the choice of path to a pool of tokens.
type udmp struct {
	window
	drain drain
	tokenPool

	target                         time.Duration // or derived
	alpha, beta, maxMDF, lookahead float64

	// The delays of the packets that this acknowledgement delivers, and of this round's.
	acked, round mean
	// gradient is the average rise, in nanoseconds, from one round's mean to the next.
	previous time.Duration
	gradient float64
}

// A mean averages delays.
type mean struct{ sum, count time.Duration }

func (m *mean) add(d time.Duration) { m.sum, m.count = m.sum+min(d, longestDuration), m.count+1 }

// take returns the mean, or 0 for none, and starts anew.
func (m *mean) take() time.Duration {
	d := m.sum / max(m.count, 1)
	*m = mean{}
	return d
}

func newUDMP(path Path, params Params) (Controller, error) {
	u := &udmp{
		window: newWindow(path), tokenPool: newTokenPool(),
		target: derived, alpha: 0.5, beta: defaultBeta, maxMDF: defaultMaxMDF, lookahead: 1,
	}
	err := u.configure("udmp", params, append(u.tokenPool.params(path.MTU),
		durationParam("target", &u.target, time.Nanosecond),
		fractionParam("alpha", &u.alpha, 0.001, 1),
		fractionParam("beta", &u.beta, 0.001, 1),
		fractionParam("max_mdf", &u.maxMDF, 0.001, 0.99),
		fractionParam("lookahead", &u.lookahead, 0, 16),
	)...)
	if err != nil {
		return nil, err
	}
	return u, nil
}

func (u *udmp) Steer() uint8 { return u.take(u.size) }

func (u *udmp) OnDelivery(path uint8, delay time.Duration) {
	u.acked.add(delay)
	u.give(path, delay, u.size)
}

func (u *udmp) OnAck(a Ack) {
	roundEnded := u.measure(&a)
	// Ack.RTT favours the fastest path, whose packets are the newest to arrive.
	if delay := u.acked.take(); delay > 0 {
		a.RTT = delay
	}
	if a.RTT > 0 {
		u.round.add(a.RTT)
	}
	if roundEnded {
		u.endRound(&a)
	}
	if a.RTT > 0 {
		a.RTT = max(min(a.RTT, longestDuration)+time.Duration(u.lookahead*u.gradient), 1)
	}
	target := orDerived(u.target, u.path.tolerable())
	switch u.queue.judge(&a, target) {
	case short:
		u.grow(&a)
	case standing:
		if u.target != derived || !u.path.slight() {
			u.cut(a.Now, a.SentAt, excess(u.queue.delay, target, u.beta, u.maxMDF))
		}
	}
}

func (u *udmp) endRound(a *Ack) {
	if delay := u.round.take(); delay > 0 {
		if u.previous > 0 {
			u.gradient = blend(u.gradient, float64(delay-u.previous), u.alpha)
		}
		u.previous = delay
	}
	if u.target == derived {
		u.drain.onRound(a, &u.path)
	}
}

func (u *udmp) OnCongestion(s Signal) {
	switch u.onLoss(&s); s.Kind {
	case Loss:
		u.replace(packetsIn(s.Bytes, u.path.mtu))
	case Timeout:
		u.restart()
	}
}

func (u *udmp) Limit(Time) (Bytes, Rate) {
	window, rate := u.limit()
	return u.drain.limit(window, u.path.mtu), rate
}
