package cc

import (
	"fmt"
	"maps"
	"time"
)

func init() { Register(Algorithm{Name: "stripe", Needs: SignalRTT, New: newStripe}) }

const defaultStripes = 4

// stripe acts as a message that is striped over several queue pairs does. Each stripe has a path and
// a swift of its own, and an equal part of the packets. So the slowest one sets the pace of all.
type stripe struct {
	spread
	stripes []oneStripe
	// steered says that the connection has more than one path.
	steered bool
}

type oneStripe struct {
	Controller
	// These are about its packets in the acknowledgement that is about to be reported.
	packets Bytes
	rtt     time.Duration
}

func newStripe(path Path, params Params) (Controller, error) {
	s := &stripe{spread: spread{paths: derived}}
	if text, given := params["paths"]; given {
		if err := parse("stripe", Params{"paths": text}, []param{s.param(maxPaths)}); err != nil {
			return nil, err
		}
		params = maps.Clone(params)
		delete(params, "paths")
	}
	n, _ := s.Paths()
	for range n {
		c, err := newSwift(path, params)
		if err != nil {
			return nil, fmt.Errorf("the controller stripe has paths, and the parameters of swift: %w", err)
		}
		s.stripes = append(s.stripes, oneStripe{Controller: c})
	}
	return s, nil
}

func (s *stripe) Paths() (n int, required bool) {
	if s.paths == derived {
		return defaultStripes, false
	}
	return s.spread.Paths()
}

func (s *stripe) Steer() uint8 {
	s.steered, s.last = true, uint8((int(s.last)+1)%len(s.stripes))
	return s.last
}

func (s *stripe) OnDelivery(path uint8, rtt time.Duration) {
	own := &s.stripes[int(path)%len(s.stripes)]
	own.packets, own.rtt = own.packets+1, rtt
}

func (s *stripe) inUse() []oneStripe {
	if s.steered {
		return s.stripes
	}
	return s.stripes[:1]
}

func (s *stripe) OnAck(a Ack) {
	var all Bytes
	for i := range s.stripes {
		all += s.stripes[i].packets
	}
	count := Bytes(len(s.inUse()))
	for i := range s.inUse() {
		own, part := &s.stripes[i], a
		part.InFlight /= count
		switch {
		case all == 0: // there is one path, or these were resends
			part.Bytes /= count
		case own.packets == 0:
			continue
		default:
			part.Bytes, part.RTT, part.SentAt = a.Bytes*own.packets/all, own.rtt, a.Now.Add(-own.rtt)
		}
		own.OnAck(part)
		own.packets = 0
	}
}

// OnCongestion tells all stripes, since a signal names no path.
func (s *stripe) OnCongestion(signal Signal) {
	for _, own := range s.inUse() {
		own.OnCongestion(signal)
	}
}

func (s *stripe) Limit(now Time) (Bytes, Rate) {
	window, rate := s.stripes[0].Limit(now)
	for _, own := range s.inUse()[1:] {
		w, r := own.Limit(now)
		window, rate = min(window, w), slower(rate, r)
	}
	count := len(s.inUse())
	return window * Bytes(count), rate * Rate(count)
}
