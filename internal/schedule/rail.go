package schedule

// rails are the rings of RAIL, as we read its abstract. Ranks with one index in their hosts form
// a rail. Hosts are cut into blocks, and a ring passes through block 0 of every host, then through
// block 1, and so on. It enters each host on the rail by which it left the last, and changes
// block only inside host 0. There are as many rings as a block has ranks, each with the indices
// rotated once more, so every rank sends the same share of its bytes through its NIC.
//
// If the best size of block does not divide a host, the vector is shared between two sizes.
type rails [2]ringSet

// A ringSet is the rings of one size of block, and the elements that they share.
type ringSet struct {
	hosts, perHost, block int
	elements              Range
}

func newRails(p Plan) rails {
	perHost := p.PerHost
	if perHost < 1 || p.Ranks%perHost != 0 {
		perHost = 1
	}
	hosts, best := p.Ranks/perHost, 1+p.Ratio
	if !(p.Ratio > 0) {
		best = float64(perHost)
	}
	var below, above int
	for block := 2; block <= perHost && hosts > 1 && above == 0; block++ {
		// A ring cannot alternate between two rails round an odd number of hosts.
		if perHost%block != 0 || block == 2 && hosts%2 == 1 {
			continue
		}
		if float64(block) <= best {
			below = block
		}
		if float64(block) >= best {
			above = block
		}
	}
	whole := Range{0, p.Length}
	switch {
	case below == 0 && above == 0:
		return rails{{p.Ranks, 1, 1, whole}} // a plain ring
	case below == 0 || above == 0 || below == above:
		return rails{{hosts, perHost, max(below, above), whole}}
	}
	// This share makes 1/best of all bytes cross the network.
	share := (1/best - 1/float64(above)) / (1/float64(below) - 1/float64(above))
	cut := int(share * float64(p.Length))
	return rails{{hosts, perHost, below, Range{0, cut}}, {hosts, perHost, above, Range{cut, p.Length}}}
}

func (r *rails) rings() int { return r[0].block + r[1].block }

func (r *rails) step(rank, stage, ring int) Step {
	set := &r[0]
	if ring >= set.block {
		set, ring = &r[1], ring-set.block
	}
	step := circulate(set.hosts*set.perHost, set.place(rank, ring), stage, 0, set.elements.Part(ring, set.block))
	step.To, step.From = set.rank(step.To, ring), set.rank(step.From, ring)
	return step
}

// exit is the index in its block at which ring 0 leaves a host, and so enters the next.
func (s *ringSet) exit(host int) int {
	host = wrap(host, s.hosts)
	if host == s.hosts-1 && host%2 == 0 {
		return 2
	}
	return host % 2
}

// rank returns who has a place in a ring. Place 0 is where it leaves block 0 of host 0.
func (s *ringSet) rank(place, ring int) int {
	if s.block == 1 {
		return place
	}
	lap := s.hosts * s.block
	visit := (place + s.block - 1) % lap
	host, turn := visit/s.block, visit%s.block
	entry, exit := s.exit(host-1), s.exit(host)
	index := turn - 1
	switch turn {
	case 0:
		index = entry
	case s.block - 1:
		index = exit
	default:
		for _, taken := range [...]int{min(entry, exit), max(entry, exit)} {
			if index >= taken {
				index++
			}
		}
	}
	return host*s.perHost + place/lap*s.block + (index+ring)%s.block
}

// place is the inverse of rank.
func (s *ringSet) place(rank, ring int) int {
	if s.block == 1 {
		return rank
	}
	host, index := rank/s.perHost, wrap(rank-ring, s.block)
	entry, exit := s.exit(host-1), s.exit(host)
	turn := index + 1
	switch index {
	case entry:
		turn = 0
	case exit:
		turn = s.block - 1
	default:
		for _, taken := range [...]int{entry, exit} {
			if index > taken {
				turn--
			}
		}
	}
	lap := s.hosts * s.block
	return rank%s.perHost/s.block*lap + wrap(host*s.block+turn-s.block+1, lap)
}
