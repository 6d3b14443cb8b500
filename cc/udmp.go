package cc

import "time"

func init() { Register(Algorithm{Name: "udmp", Needs: SignalRTT, New: newUDMP}) }

// udmp keeps one window for all its paths, as swift would for the delay that the
// gradient leads it to expect, and leaves the choice of path to a pool of tokens.
type udmp struct {
	swift
	tokenPool

	alpha, lookahead float64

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
	u := &udmp{tokenPool: newTokenPool(), alpha: 0.5, lookahead: 1}
	err := u.init("udmp", path, params, append(u.params(path.MTU),
		fractionParam("alpha", &u.alpha, 0.001, 1),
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
		u.endRound()
	}
	if rtt := min(a.RTT, longestDuration); rtt > 0 {
		// The bound keeps a spike that has passed from looking like a queue to come.
		a.RTT = rtt + min(max(time.Duration(u.lookahead*u.gradient), -rtt/2), rtt)
	}
	u.react(&a, roundEnded)
}

func (u *udmp) endRound() {
	if delay := u.round.take(); delay > 0 {
		if u.previous > 0 {
			u.gradient = blend(u.gradient, float64(delay-u.previous), u.alpha)
		}
		u.previous = delay
	}
}

func (u *udmp) OnCongestion(s Signal) {
	u.onLoss(&s)
	switch s.Kind {
	case Loss:
		u.replace(packetsIn(s.Bytes, u.path.mtu))
	case Timeout:
		u.restart()
	}
}
