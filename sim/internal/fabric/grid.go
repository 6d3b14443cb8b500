package fabric

// A grid has a router with one host at each point. Both are numbered by their coordinates, with
// the first dimension as the leading digit. Routes correct one dimension at a time.
type grid struct {
	sides, strides []int
	points         int
	// rings says that it is a torus, and not a KNS.
	rings bool
}

func newGrid(sides []int, rings bool) *grid {
	g := &grid{sides: sides, strides: make([]int, len(sides)), points: 1, rings: rings}
	for d := len(sides) - 1; d >= 0; d-- {
		g.strides[d] = g.points
		g.points *= sides[d]
	}
	return g
}

func (g *grid) coordinate(point, d int) int { return point / g.strides[d] % g.sides[d] }

// moved returns a point with another coordinate in one dimension.
func (g *grid) moved(point, d, coordinate int) int {
	return point + (coordinate+g.sides[d])%g.sides[d]*g.strides[d] - g.coordinate(point, d)*g.strides[d]
}

// reversed numbers a point with the last dimension as the leading digit.
func (g *grid) reversed(point int) (number int) {
	for d := len(g.sides) - 1; d >= 0; d-- {
		number = number*g.sides[d] + g.coordinate(point, d)
	}
	return number
}

// differs returns the first dimension, or the last, in which two points differ. They must.
func (g *grid) differs(a, b int, last bool) int {
	d, step := 0, 1
	if last {
		d, step = len(g.sides)-1, -1
	}
	for g.coordinate(a, d) == g.coordinate(b, d) {
		d += step
	}
	return d
}

// networks is how many an order of dimensions takes. Those of the descending order come second.
func (g *grid) networks() uint8 {
	if g.rings {
		return 2
	}
	return 1
}

func (g *grid) descends(c course) bool { return c.network >= g.networks() }

func (g *grid) ascending(s *node, to Address) []*Port { return g.toward(s, to, false) }

func (g *grid) toward(s *node, to Address, descending bool) []*Port {
	switch {
	case s.index == int(to):
		return s.only(0)
	case g.rings:
		return g.aroundRing(s, int(to), g.differs(s.index, int(to), descending))
	case s.index < g.points:
		return s.only(1 + g.differs(s.index, int(to), descending))
	}
	return g.alongLine(s, int(to))
}
