package fabric

// A Routing returns a packet's way out of a switch, or nil if there is none.
type Routing func(s *node, p *Packet) *Port

// ECMP chooses among shortest paths by a hash of the addresses and the source port.
func ECMP(s *node, p *Packet) *Port { return s.hash(p.From, p.To, p.SourcePort) }

func (s *node) hash(from, to Address, sourcePort uint16) *Port {
	ports := s.choices(to)
	switch len(ports) {
	case 0:
		return nil
	case 1:
		return ports[0]
	}
	return ports[s.hashed(from, to, sourcePort, len(ports))]
}

// hashed returns one of so many choices.
func (s *node) hashed(from, to Address, sourcePort uint16, choices int) int {
	hash := mix(s.salt ^ uint64(from)<<40 ^ uint64(to)<<16 ^ uint64(sourcePort))
	return int(hash >> 32 * uint64(choices) >> 32)
}

// BySender lets a packet's Path choose, as NDP's source routes do. Each switch that has a choice takes a
// digit of that number. So a sender that takes its paths in turn loads all routes evenly, which hashes do not.
func BySender(s *node, p *Packet) *Port {
	if p.in.toHost {
		p.course.digits = p.Path
	}
	ports := s.choices(p.To)
	if len(ports) == 0 {
		return nil
	}
	digits := int(p.course.digits)
	p.course.digits = uint8(digits / len(ports))
	return ports[(s.hashed(p.From, p.To, p.SourcePort-uint16(p.Path), len(ports))+digits)%len(ports)]
}

// Spray chooses at random, for each packet.
func Spray(s *node, p *Packet) *Port {
	ports := s.choices(p.To)
	if len(ports) == 0 {
		return nil
	}
	return ports[s.part.random.IntN(len(ports))]
}

// Adaptive chooses the shortest queue, for each packet. It knows at once of its own links that are cut.
func Adaptive(s *node, p *Packet) *Port {
	ports := s.choices(p.To)
	if len(ports) == 0 {
		return nil
	}
	return cheapest(s, ports, func(o *Port) float64 { return float64(o.queued) })
}

// cheapest breaks ties at random, and shuns cut links.
func cheapest(s *node, ports []*Port, cost func(*Port) float64) *Port {
	first := s.part.random.IntN(len(ports))
	best := ports[first]
	for i := 1; i < len(ports); i++ {
		if other := ports[(first+i)%len(ports)]; best.cut || !other.cut && cost(other) < cost(best) {
			best = other
		}
	}
	return best
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
