package fabric

// Torus joins each line of a grid in a ring. After its host, a router has a port up and a port down
// for each dimension.
func Torus(sides []int, access, trunk Link) Topology {
	return func(b *builder) {
		g := newGrid(sides, true)
		b.addDirect(g.points, 1, 2*len(sides), access, trunk, func(s, port int) (int, int) {
			d, down := port/2, port%2
			return g.moved(s, d, g.coordinate(s, d)+1-2*down), port ^ 1
		})
		b.routeBy(g, g.ascending)
	}
}

// aroundRing goes the shorter way. Of two as short, neighbours take opposite ones.
func (g *grid) aroundRing(s *node, to, d int) []*Port {
	side, from := g.sides[d], g.coordinate(s.index, d)
	if up := (g.coordinate(to, d) - from + side) % side; 2*up < side || 2*up == side && from%2 == 0 {
		return s.only(1 + 2*d)
	}
	return s.only(2 + 2*d)
}

// network starts each ring on the even network of its order, and takes the odd one from the link that wraps around.
func (g *grid) network(in, out *Port, before uint8) uint8 {
	if !g.rings {
		return before
	}
	here, next := in.node.index, out.peer.node.index
	d := g.differs(here, next, false)
	switch {
	case max(here-next, next-here) > g.strides[d]:
		return before | 1
	case !in.toHost && g.coordinate(in.peer.node.index, d) != g.coordinate(here, d):
		return before
	}
	return before &^ 1
}
