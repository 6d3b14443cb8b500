package fabric

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// SLIT approximates fair queuing with no state for flows in the switches, as we read the abstract
// of that name. A host labels each packet for each hop, from that hop's clock, which
// acknowledgements echo. A label that is far behind the clock is a new flow's, and is raised to it.
//
// A host would go on counting packets that were dropped, and its labels would run away from the
// clock. So it holds a packet back while its label is more than two round trips of data ahead.
var SLIT = Mode{equip: func(s *node) {
	n := s.net
	// No path is longer than this, there and back.
	const links = 12
	rankOutputs(s, func(out *Port) labeller {
		return &slitLabels{out.number, float64(out.link.Rate.BytesIn(links*n.longest) + links*n.cfg.Frame)}
	})
	for _, p := range s.ports {
		if h := p.peer.host; h != nil {
			edge := &slitHost{
				port: p.peer, weight: n.cfg.weight(h.address),
				routes: map[routeKey]*slitRoute{}, hops: map[int32]*slitHop{}, echoes: map[Address]*trail{},
			}
			h.shim, p.peer.queue = edge, edge
		}
	}
}}

// A trail is a data packet's labels, which each hop replaces by its clock. A control packet
// has that of a data packet which went the other way, or an empty one.
type trail struct {
	sourcePort uint16
	sentAt     cc.Time
	// passed counts the hops that have left their clocks.
	passed int
	hops   [8]struct {
		port  int32
		label float64
	}
}

type slitLabels struct {
	port int32
	// slack is about how far the clock moves in a round trip.
	slack float64
}

func (l *slitLabels) label(p *Packet, clock float64) float64 {
	if t := p.trail; t != nil && t.passed < len(t.hops) {
		if hop := t.hops[t.passed]; hop.port == l.port && hop.label >= clock-l.slack {
			return hop.label
		}
	}
	return clock
}

func (l *slitLabels) leaving(p *Packet, clock float64) {
	if t := p.trail; t != nil && t.passed < len(t.hops) {
		t.hops[t.passed].port, t.hops[t.passed].label = l.port, clock
		t.passed++
	}
}

func (*slitLabels) dropped(*Packet) {}

// A slitHost is both a host's shim and the queue of its link.
type slitHost struct {
	fifo
	port   *Port
	weight float64
	routes map[routeKey]*slitRoute
	hops   map[int32]*slitHop
	// echoes wait for a control packet to the host that they came from.
	echoes map[Address]*trail
	// activeAt is the last packet or echo. waiting says that an alarm is set.
	activeAt cc.Time
	waiting  bool
}

type routeKey struct {
	to         Address
	sourcePort uint16
}

type slitRoute struct {
	hops      []*slitHop
	roundTrip time.Duration
}

// A slitHop is shared by all of a host's flows through one port, so more flows gain it nothing.
type slitHop struct {
	port         int32
	label, clock float64
}

func (h *slitHost) sending(p *Packet) {
	if p.trail == nil {
		p.trail = new(trail)
	}
	*p.trail = trail{}
	if echo := h.echoes[p.To]; echo != nil && p.Service == Control {
		*p.trail, echo.passed = *echo, 0
	}
}

func (h *slitHost) received(p *Packet) {
	switch {
	case p.trail == nil || p.To < 0:
	case p.Service != Control:
		if h.echoes[p.From] == nil {
			h.echoes[p.From] = new(trail)
		}
		*h.echoes[p.From] = *p.trail
	case p.trail.passed > 0:
		h.learn(p.From, p.trail)
	}
}

func (h *slitHost) learn(to Address, t *trail) {
	key, now := routeKey{to, t.sourcePort}, h.port.part.now
	r := h.routes[key]
	if r == nil {
		r = &slitRoute{roundTrip: now.Sub(t.sentAt)}
		h.routes[key] = r
	}
	r.hops, r.roundTrip = r.hops[:0], min(r.roundTrip, now.Sub(t.sentAt))
	for _, echo := range t.hops[:t.passed] {
		hop := h.hops[echo.port]
		if hop == nil {
			hop = &slitHop{port: echo.port}
			h.hops[echo.port] = hop
		}
		hop.clock, r.hops = max(hop.clock, echo.label), append(r.hops, hop)
	}
	h.activeAt = now
	h.port.wake()
}

func (h *slitHost) pop() *Packet {
	p := h.head
	if p == nil {
		return nil
	}
	if r := h.routes[routeKey{p.To, p.SourcePort}]; r != nil {
		if h.holds(r) {
			return nil
		}
		for i, hop := range r.hops {
			hop.label = max(hop.label, hop.clock) + float64(p.size())/h.weight
			p.trail.hops[i].port, p.trail.hops[i].label = hop.port, hop.label
		}
	}
	h.activeAt = h.port.part.now
	p.trail.sourcePort, p.trail.sentAt = p.SourcePort, h.activeAt
	return h.fifo.pop()
}

// holds reports whether the next packet must wait for an echo. If none comes, one is let through now and then.
func (h *slitHost) holds(r *slitRoute) bool {
	const leadRoundTrips, patienceRoundTrips = 2, 16
	lead := float64(h.port.host.rate.BytesIn(leadRoundTrips*r.roundTrip)) / h.weight
	ahead := false
	for _, hop := range r.hops {
		ahead = ahead || hop.label-hop.clock > lead
	}
	retryAt := h.activeAt.Add(patienceRoundTrips * r.roundTrip)
	if !ahead || h.port.part.now >= retryAt {
		return false
	}
	if !h.waiting {
		h.waiting = true
		h.port.part.At(retryAt, h)
	}
	return true
}

// Fire is the alarm.
func (h *slitHost) Fire() {
	h.waiting = false
	h.port.wake()
}
