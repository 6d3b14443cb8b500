package cc

import (
	"fmt"
	"maps"
	"time"
)

// Reserved is a Controller whose flow also waits for its receiver's permission to send.
// The parameter reserve=on makes one of any controller. An Algorithm whose New
// always returns one needs SignalGrants.
type Reserved struct {
	Controller
	// Speculative is how much of small messages may be in flight without permission.
	Speculative Bytes
	// PriorityClass, unless 0, is the IP TOS byte of those, and of requests for permission.
	PriorityClass uint8
	// Window is the most that a receiving device has granted and not yet got, over
	// all its flows. If 0, it is what arrives in Delay, or in 1.25 round trips if
	// that is longer.
	Window Bytes
	Delay  time.Duration
	// Chain is how much a flow is granted in its turn. If 0, it follows Window.
	Chain Bytes
	// Granting is how the receiver shares its link. Pulls and periods follow Rate, which is that of
	// the link's payload, or a measured one if it is 0.
	Granting Granting
	Rate     Rate
}

// Granting is a way for a receiver to give permission.
type Granting uint8

// The kinds of Granting.
const (
	// InTurn gives flows a Chain each, within Window.
	InTurn Granting = iota
	// ShortestFirst does too, but both ends favour the flows that have least left, and the first
	// Speculative bytes of any message go unasked.
	ShortestFirst
	// Pulls allows one packet at a time, after a first window of Speculative bytes.
	Pulls
	// Periods schedules a time for each Chain of a message over Speculative bytes. Until that is known
	// or a packet is lost, the flow speculates, in PriorityClass.
	Periods
	// PeriodsOnLoss speculates without asking, shortest flow first, and schedules a time only after a loss.
	PeriodsOnLoss
)

// reservation holds the parameters of a Reserved.
type reservation struct {
	speculative, window, chain packets
	delay                      time.Duration // or derived
	class                      int
}

func newReservation(path Path) reservation {
	return reservation{speculative: firstWindow(path.MTU), delay: derived}
}

func (r *reservation) params(mtu Bytes) []param {
	speculative := sizeParam("speculative", &r.speculative, mtu)
	return []param{
		{speculative.name, "0, or " + speculative.want, func(text string) bool { return speculative.set(text) || text == "0" }},
		sizeParam("reserve_window", &r.window, mtu),
		sizeParam("reserve_chain", &r.chain, mtu),
		durationParam("reserve_delay", &r.delay, 0),
		countParam("priority_tclass", &r.class, 0, 255),
	}
}

func (r *reservation) around(c Controller, mtu Bytes, hostDelay time.Duration) *Reserved {
	atLeastOne := func(p packets) Bytes {
		if p == 0 {
			return 0
		}
		return max(p, 1).bytes(mtu)
	}
	return &Reserved{
		Controller: c, Speculative: atLeastOne(r.speculative), PriorityClass: uint8(r.class),
		Window: atLeastOne(r.window), Chain: atLeastOne(r.chain), Delay: orDerived(r.delay, hostDelay),
	}
}

// reservable gives an algorithm the parameter reserve, and those that it brings.
func reservable(a Algorithm) func(Path, Params) (Controller, error) {
	return func(path Path, params Params) (Controller, error) {
		text, given := params["reserve"]
		if !given {
			return a.New(path, params)
		}
		var on bool
		if err := parse(a.Name, Params{"reserve": text}, []param{switchParam("reserve", &on)}); err != nil {
			return nil, err
		}
		params = maps.Clone(params)
		delete(params, "reserve")
		switch always := a.Needs&SignalGrants != 0; {
		case always && !on:
			return nil, fmt.Errorf("the controller %s cannot work without reservations; drop reserve=off", a.Name)
		case always || !on:
			return a.New(path, params)
		}
		return reserve(a, path, params)
	}
}

// reserve takes the reservation's parameters out of params, and leaves the rest to a.
func reserve(a Algorithm, path Path, params Params) (Controller, error) {
	r, own := newReservation(path), Params{}
	table := r.params(path.MTU)
	for _, p := range table {
		if text, ok := params[p.name]; ok {
			own[p.name] = text
			delete(params, p.name)
		}
	}
	if err := parse(a.Name, own, table); err != nil {
		return nil, err
	}
	c, err := a.New(path, params)
	if err != nil {
		return nil, err
	}
	hostDelay := defaultHostDelay
	if builtIn, ok := c.(interface{ hostDelay() time.Duration }); ok {
		hostDelay = builtIn.hostDelay()
	}
	return r.around(c, path.MTU, hostDelay), nil
}

// reservedDelay is the longest round trip that shows no congestion beyond the queue
// which reservations themselves keep, at about the tolerable one.
func reservedDelay(g *gauge) time.Duration { return g.tolerable() * 3 / 2 }
