package fabric

import "slices"

// DModK is for trees. A packet goes up by the port that a digit of its destination names: the
// last digit at the first tier, and the next at the second.
func DModK(_ *Network, r *routes) {
	r.pick = func(s *node, p *Packet) *Port { return s.dModK(p.To, s.choices(p.To)) }
}

// dModK spreads the destinations whose port no longer reaches them over the usable ones.
func (s *node) dModK(to Address, usable []*Port) *Port {
	all, digit := s.toward(to), int(to)
	if !s.ports[0].toHost {
		digit /= len(all)
	}
	switch port := all[digit%len(all)]; {
	case len(usable) == len(all), slices.Contains(usable, port):
		return port
	case len(usable) == 0:
		return nil
	}
	return usable[mix(s.salt^uint64(to))%uint64(len(usable))]
}
