package fabric

import "cmp"

// D3R is our reading of the routing of that name, for dragonflies. A route is minimal and keeps to
// one network: 1 toward a higher group, and 0 toward a lower. The global links of a network then all
// lead one way. Traffic within a group takes a third, or with only two, compares switches instead.
func D3R(n *Network, r *routes) {
	d, third := n.geometry.(*dragonfly), len(n.cfg.Lanes.Networks) > 2
	r.plan = func(first *node, to Address) course {
		groups := cmp.Compare(d.placeOfHost(to), d.placeOf(first))
		switch {
		case groups == 0 && third:
			return course{network: 2}
		case cmp.Or(groups, int(to)/d.p-first.index) > 0:
			return course{network: 1}
		}
		return course{}
	}
	r.step = func(in *Port, to Address, c course) ([]*Port, course) { return in.node.toward(to), c }
}
