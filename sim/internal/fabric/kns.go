package fabric

// KNS joins each line of a grid by one switch. After its host, a router has a port for each dimension.
func KNS(sides []int, access, trunk Link) Topology {
	return func(b *builder) {
		g := newGrid(sides, false)
		b.addDirect(g.points, 1, 0, access, trunk, nil)
		routers := b.net.switches
		for d, side := range sides {
			for point, first := range routers {
				if g.coordinate(point, d) > 0 {
					continue
				}
				line := b.addSwitch(first.region)
				for i := range side {
					b.join(line, routers[g.moved(point, d, i)], trunk)
				}
			}
		}
		b.routeBy(g, g.ascending)
	}
}

// alongLine is for the switch of a line. Its first two routers tell its dimension.
func (g *grid) alongLine(s *node, to int) []*Port {
	d := g.differs(s.ports[0].peer.node.index, s.ports[1].peer.node.index, false)
	return s.only(g.coordinate(to, d))
}
