package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// inputLimit is the most that one input could ever hold.
func (c *Config) inputLimit() cc.Bytes {
	if c.PortBuffer > 0 {
		return c.PortBuffer
	}
	return c.Buffer
}

// hold takes room for a packet that has come in by p, if there is any.
func (p *Port) hold(packet *Packet) bool {
	s := p.node
	taken := s.used
	if s.net.cfg.PortBuffer > 0 {
		taken = p.held
	}
	if taken+packet.size() > s.net.cfg.inputLimit() {
		return false
	}
	p.held += packet.size()
	s.used += packet.size()
	return true
}

// letGo gives back what hold took.
func (p *Port) letGo(packet *Packet) {
	p.held -= packet.size()
	p.node.used -= packet.size()
}

// crowded reports whether a queue in a shared buffer would pass what is still free. So one
// congested port leaves room for the others.
func (s *node) crowded(p *Packet, out *Port) bool {
	cfg := &s.net.cfg
	return cfg.PortBuffer == 0 && out.queued+p.size() > cfg.Buffer-s.used
}

// A lossyInput is the ingress of a link without flow control.
type lossyInput Port

func (in *lossyInput) admit(p *Packet, out *Port) bool {
	if in.node.crowded(p, out) || !(*Port)(in).hold(p) {
		return false
	}
	out.enqueue(p)
	return true
}

func (in *lossyInput) release(p *Packet, _ *Port) { (*Port)(in).letGo(p) }

// unlimited is the ingress of data that takes none of a switch's buffer.
type unlimited struct{}

func (unlimited) admit(p *Packet, out *Port) bool {
	out.enqueue(p)
	return true
}

func (unlimited) release(*Packet, *Port) {}
