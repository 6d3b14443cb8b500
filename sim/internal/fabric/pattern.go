package fabric

// Adversary returns, for each host, the count hosts from first on that minimal routes serve badly.
// In a torus that is the one nearly halfway round each ring, and in a KNS the transposed one.
// Otherwise each group of a dragonfly sends to the next, or the hosts of each switch to those of the next.
func (n *Network) Adversary() (first []Address, count int) {
	if g, ok := n.geometry.(*grid); ok && g.rings {
		return n.mapHosts(func(point int) int {
			for d, side := range g.sides {
				point = g.moved(point, d, g.coordinate(point, d)+max((side-1)/2, 1))
			}
			return point
		}), 1
	} else if ok {
		return n.Transposed(), 1
	}
	count = len(n.hosts) / len(n.oneHostOfEachSwitch())
	if d, ok := n.geometry.(*dragonfly); ok {
		count = d.p * d.a
	}
	return n.mapHosts(func(from int) int { return (from/count + 1) % (len(n.hosts) / count) * count }), count
}

// Transposed returns, for each host, the one with its coordinates in reverse. The hosts of
// a topology that is no grid are taken as the squarest matrix that they fill.
func (n *Network) Transposed() []Address {
	g, ok := n.geometry.(*grid)
	if !ok {
		rows := 1
		for i := 2; i*i <= len(n.hosts); i++ {
			if len(n.hosts)%i == 0 {
				rows = i
			}
		}
		g = newGrid([]int{rows, len(n.hosts) / rows}, false)
	}
	return n.mapHosts(g.reversed)
}

func (n *Network) mapHosts(f func(int) int) []Address {
	all := make([]Address, len(n.hosts))
	for i := range all {
		all[i] = Address(f(i))
	}
	return all
}
