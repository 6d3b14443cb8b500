package fabric

import "slices"

// A slimFly has the switches (side, x, y), for two sides and x and y modulo a prime q. Two of one side
// and x are joined if their y differ by one of that side's generators. (0, x, y) is also joined to
// each (1, m, c) whose line y = mx+c it is on. A switch has p hosts, then a port for each
// generator, then one for each x of the other side.
type slimFly struct {
	q, p       int
	generators [2][]int
	// first has, for each difference of y, the generator that starts a shortest way to make it up.
	first   [2][]int
	inverse []int
}

// SlimFlyDegree is how many others a switch is joined to.
func SlimFlyDegree(q int) int { return q + (q+1)/4*2 }

// SlimFly has 2q² switches, for an odd prime q, and a diameter of two.
func SlimFly(q, p int, access, trunk Link) Topology {
	return func(b *builder) {
		f := newSlimFly(q, p)
		b.addDirect(f.places(), p, SlimFlyDegree(q), access, trunk, f.far)
		b.routeBy(f, func(s *node, to Address) []*Port {
			if last := f.placeOfHost(to); last != s.index {
				return f.towardPlace(s, last)
			}
			return s.only(int(to) % p)
		})
	}
}

func newSlimFly(q, p int) *slimFly {
	f, powers, w := &slimFly{q: q, p: p, inverse: make([]int, q)}, primitivePowers(q), (q+1)/4
	for i, power := range powers {
		f.inverse[power] = powers[(q-1-i)%(q-1)]
	}
	for side := range 2 {
		for i := range 2 * w {
			exponent := 2*i + side
			if q%4 == 3 && i >= w {
				exponent--
			}
			f.generators[side] = append(f.generators[side], powers[exponent%(q-1)])
		}
		own := f.generators[side]
		for difference := range q {
			i := slices.Index(own, difference)
			if i < 0 {
				i = slices.IndexFunc(own, func(g int) bool { return slices.Contains(own, f.mod(difference-g)) })
			}
			f.first[side] = append(f.first[side], i)
		}
	}
	return f
}

// primitivePowers lists the powers of the least primitive root of a prime.
func primitivePowers(q int) []int {
	for root := 2; ; root++ {
		powers := []int{1}
		for power := root; power != 1; power = power * root % q {
			powers = append(powers, power)
		}
		if len(powers) == q-1 {
			return powers
		}
	}
}

func (f *slimFly) mod(i int) int { return (i%f.q + f.q) % f.q }

func (f *slimFly) coordinates(s int) (side, x, y int) { return s / (f.q * f.q), s / f.q % f.q, s % f.q }

// across returns the y of the switch at otherX on the other side that (side, x, y) is joined to.
func (f *slimFly) across(side, x, y, otherX int) int { return f.mod(y + (2*side-1)*x*otherX) }

func (f *slimFly) far(s, port int) (int, int) {
	side, x, y := f.coordinates(s)
	own := f.generators[side]
	if port < len(own) {
		return s - y + f.mod(y+own[port]), slices.Index(own, f.q-own[port])
	}
	otherX := port - len(own)
	return ((1-side)*f.q+otherX)*f.q + f.across(side, x, y, otherX), len(own) + x
}

// Its places are switches.
func (f *slimFly) places() int               { return 2 * f.q * f.q }
func (*slimFly) placeOf(s *node) int         { return s.index }
func (f *slimFly) placeOfHost(a Address) int { return int(a) / f.p }

func (f *slimFly) towardPlace(s *node, place int) []*Port {
	side, x, y := f.coordinates(s.index)
	toSide, toX, toY := f.coordinates(place)
	own, first := f.generators[side], f.first[side]
	switch {
	case side == toSide && x == toX:
		return s.only(f.p + first[f.mod(toY-y)])
	case side == toSide:
		// Two points are on one line, and two lines meet in one point.
		return s.only(f.p + len(own) + f.mod((1-2*side)*(y-toY)*f.inverse[f.mod(x-toX)]))
	}
	// A difference that is no generator of this side is one of the other's.
	if difference := f.mod(f.across(toSide, toX, toY, x) - y); own[first[difference]] == difference {
		return s.only(f.p + first[difference])
	}
	return s.only(f.p + len(own) + toX)
}

// network counts the hops.
func (*slimFly) network(in, _ *Port, before uint8) uint8 {
	if in.toHost {
		return before
	}
	return before + 1
}

// BySwitch is our reading of the queuing scheme for Slim Flies. It deals the last switches out to the lanes.
func BySwitch(s *node, p *Packet, lanes int) int {
	return s.net.geometry.(*slimFly).placeOfHost(p.To) % lanes
}
