package fabric

import "iter"

// detours are a geometry with places, any of which a packet can pass on its way.
type detours interface {
	places() int
	placeOf(*node) int
	placeOfHost(Address) int
	// towardPlace is for a switch that is elsewhere.
	towardPlace(s *node, place int) []*Port
}

// Valiant sends each packet by a random waypoint, unless it stays within one place.
func Valiant(n *Network, r *routes) {
	d := n.geometry.(detours)
	r.plan = func(first *node, to Address) course {
		from, last := d.placeOf(first), d.placeOfHost(to)
		if from == last || d.places() < 3 {
			return course{}
		}
		place := with(max(from, last), with(min(from, last), first.part.random.IntN(d.places()-2)))
		return course{waypoint: uint16(place + 1)}
	}
	// The waypoint at a packet's own place stands for the minimal route.
	r.courses = func(*node, Address) iter.Seq[course] {
		return func(yield func(course) bool) {
			for place := range d.places() {
				if !yield(course{waypoint: uint16(place + 1)}) {
					return
				}
			}
		}
	}
	r.step = func(in *Port, to Address, c course) ([]*Port, course) {
		s, waypoint := in.node, int(c.waypoint)-1
		if here := d.placeOf(s); waypoint < 0 || here == waypoint || here == d.placeOfHost(to) {
			return n.onward(in, s.toward(to), course{network: c.network})
		}
		return n.onward(in, d.towardPlace(s, waypoint), c)
	}
}

// ugalBias favours minimal routes. It is BookSim's 30 flits, taken to have 64 bytes.
const ugalBias = 30 * 64

// UGAL takes Valiant's detour only if the first switch finds the minimal route's port over twice as occupied.
func UGAL(n *Network, r *routes) {
	minimal := r.plan
	Valiant(n, r)
	detour := r.plan
	r.plan = minimal
	r.adapt = func(first *node, p *Packet) {
		c := detour(first, p.To)
		around, _ := r.step(p.in, p.To, c)
		if first.toward(p.To)[0].occupancy() > 2*around[0].occupancy()+ugalBias {
			p.course = c
		}
	}
}
