package fabric

import (
	"iter"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
)

// OSHA is our reading of the routing of that name, for grids. Each packet takes the dimensions in
// ascending or descending order, at random, and each order has networks of its own.
func OSHA(n *Network, r *routes) {
	g := n.geometry.(*grid)
	orders := []course{{}, {network: g.networks()}}
	r.plan = func(first *node, _ Address) course { return orders[first.part.random.IntN(2)] }
	r.courses = func(*node, Address) iter.Seq[course] { return slices.Values(orders) }
	r.step = func(in *Port, to Address, c course) ([]*Port, course) {
		return n.onward(in, g.toward(in.node, to, g.descends(c)), c)
	}
}

// SASHA is our reading of that routing. The first router changes OSHA's order if the other's first hop has more credits.
func SASHA(n *Network, r *routes) {
	OSHA(n, r)
	// Without credits, the shorter queue stands in.
	credits := func(p *Packet, c course) cc.Bytes {
		var ports []*Port
		ports, p.course = r.step(p.in, p.To, c)
		if out, ok := ports[0].queue.(*laneOutput); ok && out.credits != nil {
			return out.credits[out.laneAfter(p)]
		}
		return -ports[0].queued
	}
	descending := n.geometry.(*grid).networks()
	r.adapt = func(_ *node, p *Packet) {
		chosen, other := p.course, course{network: p.course.network ^ descending}
		if credits(p, other) > credits(p, chosen) {
			chosen = other
		}
		p.course = chosen
	}
}
