package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// A node is a switch. It stores and forwards, and queues at its outputs unless its ingresses hold
// packets back.
type node struct {
	net  *Network
	part *Partition
	// toward returns the ports that start a shortest path to a host. It may run on any thread.
	toward func(to Address) []*Port
	salt   uint64

	// used is the data in its buffer, and reserved the sum of its ports' headroom.
	used, reserved cc.Bytes
	// controlWeight is how many bytes of control leave a port for each of data, or 0
	// for strict priority.
	controlWeight float32
	// endOnly says that it stands for a host's several links, and passes on nobody else's packets.
	endOnly bool

	ports []*Port
	// index is its place in Network.switches. Switches of one region share a partition.
	index, region int
}

// inputs returns the ports whose links need flow control.
func (s *node) inputs() (ports []*Port) {
	for _, p := range s.ports {
		if _, own := p.ingress.(unlimited); !own {
			ports = append(ports, p)
		}
	}
	return ports
}

func (s *node) receive(p *Packet) {
	if in, credited := p.in.ingress.(*laneInput); credited && p.Service == Data {
		in.receive(p)
	} else {
		s.dispatch(p)
	}
}

func (s *node) dispatch(p *Packet) {
	if p.To < 0 {
		s.replicate(p)
		return
	}
	out := p.via
	if out == nil {
		out = s.net.cfg.Routing(s, p)
	} else {
		p.via = nil
	}
	if out == nil {
		s.part.drop(p)
		return
	}
	s.forward(p, out)
}

func (s *node) forward(p *Packet, out *Port) {
	cfg := &s.net.cfg
	switch {
	case p.Service == Control && s.damages(cfg.ControlLoss, out):
		s.part.drop(p)
	case p.Service == Control:
		s.sendControl(p, out)
	case s.damages(cfg.Loss, out):
		s.refuse(p, out)
	case p.Service == Speculative:
		out.speculate(p)
	case !p.in.ingress.admit(p, out):
		s.refuse(p, out)
	}
}

func (s *node) damages(chance float64, out *Port) bool {
	return chance > 0 && out.toHost && s.part.random.Float64() < chance
}

func (s *node) sendControl(p *Packet, out *Port) {
	if out.controlQueued+p.size() > s.net.cfg.inputLimit() {
		s.part.drop(p)
	} else {
		out.enqueue(p)
	}
}

// refuse disposes of data that there is no room for.
func (s *node) refuse(p *Packet, out *Port) {
	if s.net.cfg.Mode.trims && s.trim(p) {
		s.sendControl(p, out)
	} else {
		s.part.drop(p)
	}
}

// leave is told as a data packet starts to leave. Marking it now, rather than as it
// came, keeps the queue's own delay out of the feedback.
func (s *node) leave(p *Packet, out *Port) {
	cfg := &s.net.cfg
	p.in.ingress.release(p, out)
	if out.queued > cfg.Marking.Min {
		s.mark(p, out.queued)
	}
	if cfg.Observe != nil {
		cfg.Observe(p, out)
	}
}

// Marking is the chance of an ECN mark: 0 while Min bytes wait, rising to Chance
// at Max, and 1 beyond. A Max of 0 marks nothing.
type Marking struct {
	Min, Max cc.Bytes
	Chance   float64
}

// ecnMask covers the ECN field of the TOS byte. Both bits set are a mark, and
// neither says that the packet must not get one.
const ecnMask = 0b11

func (s *node) mark(p *Packet, queue cc.Bytes) {
	m := &s.net.cfg.Marking
	if ecn := p.Class & ecnMask; m.Max == 0 || ecn == 0 || ecn == ecnMask {
		return
	}
	if queue > m.Max || s.part.random.Float64()*float64(m.Max-m.Min) < m.Chance*float64(queue-m.Min) {
		p.Class |= ecnMask
		s.part.counters.Marks++
	}
}
