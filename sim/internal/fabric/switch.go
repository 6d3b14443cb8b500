package fabric

import "github.com/verbatim-rpc/verbatim/cc"

const (
	// trimmedFrame is about what is left of a trimmed packet.
	trimmedFrame = 64 + Overhead
	// maxControlWeight is NDP's, and leaves data a share when no weight could keep
	// the control queue from growing.
	maxControlWeight = 10
)

// A node is a switch.
type node struct {
	net   *Network
	ports []*Port
	salt  uint64
	// index is its place in Network.switches, and edge that in Network.edges.
	index, edge int
	// routes are by the destination's edge, and each names one of choices.
	routes  []route
	choices [][]*Port

	// used is the data in its buffer, and reserved the sum of its ports' headroom.
	used, reserved cc.Bytes
	// controlWeight is how many bytes of control leave a port for each of data, or 0
	// for strict priority.
	controlWeight float64
}

// equip gives the switch's links their flow control.
func (s *node) equip() {
	cfg := &s.net.cfg
	for _, p := range s.ports {
		p.input.port, p.guard = p, &p.input
		switch {
		case cfg.Mode == Bifrost && p.link.Delay >= longLink:
			meter(p)
		case cfg.Mode == PFC, cfg.Mode == Bifrost:
			p.guard = (*pfcInput)(&p.input)
			p.input.headroom = headroom(p.link, cfg.Frame)
			s.reserved += p.input.headroom
		case cfg.Mode == PortFC:
			divide(p)
		}
	}
	if cfg.Mode == Trim {
		// DCP's weight empties the control queue even if all other ports are trimmed
		// into this one.
		others, ratio := float64(len(s.ports)-1), float64(cfg.Frame)/trimmedFrame
		s.controlWeight = maxControlWeight
		if ratio > others {
			s.controlWeight = min(others/(ratio-others), maxControlWeight)
		}
	}
}

func (s *node) receive(p *Packet) {
	if p.To < 0 {
		s.replicate(p)
		return
	}
	out := p.via
	p.via = nil
	if out == nil {
		out = s.route(p, s.net.cfg.Routing)
	}
	if out == nil {
		s.net.drop(p)
		return
	}
	s.forward(p, out)
}

func (s *node) forward(p *Packet, out *Port) {
	n := s.net
	if !p.Control {
		damaged := n.cfg.Loss > 0 && out.peer.host != nil && n.random.Float64() < n.cfg.Loss
		if !damaged && p.in.guard.admit(p, out) {
			out.enqueue(p)
			return
		}
		if n.cfg.Mode == Trim {
			p.Data, p.Control = n.cfg.Trim(p.Data)
		}
		if !p.Control {
			n.drop(p)
			return
		}
		n.counters.Trims++
	}
	if out.controlQueued+p.size() > n.cfg.inputLimit() {
		n.drop(p)
		return
	}
	out.enqueue(p)
}

// leave is told as a data packet starts to leave. Marking it now, rather than as it
// came, keeps the queue's own delay out of the feedback.
func (s *node) leave(p *Packet, out *Port) {
	n := s.net
	p.in.guard.release(p, out)
	if ecn := p.Class & ecnMask; ecn != 0 && ecn != ecnMask && n.marks(out.queued) {
		p.Class |= ecnMask
		n.counters.Marks++
	}
	if p.Telemetry {
		n.cfg.Record(p.Data, Hop{Port: int(out.number), Now: n.now, Rate: out.link.Rate, Sent: out.sent, Queue: out.queued})
	}
}

func (n *Network) marks(queue cc.Bytes) bool {
	m := &n.cfg.Marking
	if m.Max == 0 || queue <= m.Min {
		return false
	}
	return queue > m.Max || n.random.Float64()*float64(m.Max-m.Min) < m.Chance*float64(queue-m.Min)
}

// inputLimit is the most that one input could ever hold.
func (c *Config) inputLimit() cc.Bytes {
	if c.PortBuffer > 0 {
		return c.PortBuffer
	}
	return c.Buffer
}

// An input is the guard of a link without flow control.
type input struct {
	port *Port
	held cc.Bytes
	// For PFC.
	headroom cc.Bytes
	pausing  bool
}

// admit lets a queue in a shared buffer grow as large as what is still free, so
// that one congested port leaves room for the others.
func (in *input) admit(p *Packet, out *Port) bool {
	s := in.port.node
	if cfg := &s.net.cfg; cfg.PortBuffer == 0 && out.queued+p.size() > cfg.Buffer-s.used {
		return false
	}
	return in.hold(p)
}

// hold takes room for p, if there is any.
func (in *input) hold(p *Packet) bool {
	s := in.port.node
	taken := s.used
	if s.net.cfg.PortBuffer > 0 {
		taken = in.held
	}
	if taken+p.size() > s.net.cfg.inputLimit() {
		return false
	}
	in.held += p.size()
	s.used += p.size()
	return true
}

func (in *input) release(p *Packet, _ *Port) {
	in.held -= p.size()
	in.port.node.used -= p.size()
}
