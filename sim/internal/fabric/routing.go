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
	hash := mix(s.salt ^ uint64(from)<<40 ^ uint64(to)<<16 ^ uint64(sourcePort))
	return ports[hash>>32*uint64(len(ports))>>32]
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
	first := s.part.random.IntN(len(ports))
	best := ports[first]
	for i := 1; i < len(ports); i++ {
		if other := ports[(first+i)%len(ports)]; best.cut || !other.cut && other.queued < best.queued {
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
