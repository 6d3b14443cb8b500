package fabric

const (
	// trimmedFrame is about what is left of a trimmed packet.
	trimmedFrame = 64 + Overhead
	// maxControlWeight leaves data a share when no weight could keep the control queue from growing.
	maxControlWeight = 10
)

// Trim cuts what does not fit down to its headers. The control queue has DCP's weight, which
// empties it even if all other ports are trimmed into this one.
var Trim = Mode{trims: true, equip: func(s *node) {
	others, ratio := float32(len(s.ports)-1), float32(s.net.cfg.Frame)/trimmedFrame
	s.controlWeight = maxControlWeight
	if ratio > others {
		s.controlWeight = min(others/(ratio-others), maxControlWeight)
	}
}}

// trim makes a control packet of p's headers, if p allows that.
func (s *node) trim(p *Packet) bool {
	data, ok := s.net.cfg.Trim(p.Data)
	if ok {
		p.Data, p.Size, p.Service = data, int32(len(data)), Control
		s.part.counters.Trims++
	}
	return ok
}
