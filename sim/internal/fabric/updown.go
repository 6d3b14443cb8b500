package fabric

import (
	"math"
	"slices"
)

// UpDown works on any topology, in one network. It ranks the switches by a search from the first,
// and takes the shortest routes that never go up toward that after they have gone down. Its
// tables grow with the number of switches times that of those with hosts.
func UpDown(n *Network, r *routes) {
	order, rank := n.ranked()
	tables := make([][]upDownHops, len(n.switches))
	for _, h := range n.hosts {
		if last := h.Downlink().node; tables[last.index] == nil {
			tables[last.index] = hopsTo(last, order, rank)
		}
	}
	r.step = func(in *Port, to Address, c course) ([]*Port, course) {
		s, last := in.node, n.hosts[to].Downlink().node
		if s == last {
			return s.toward(to), c
		}
		hops, descended := tables[last.index], !in.toHost && rank[in.peer.node.index] < rank[s.index]
		left, ports := hops[s.index].either, s.part.usable[:0]
		if descended {
			left = hops[s.index].down
		}
		for _, p := range s.ports {
			if p.toHost {
				continue
			}
			next := p.peer.node.index
			if up := rank[next] < rank[s.index]; up && !descended && hops[next].either < left || !up && hops[next].down < left {
				ports = append(ports, p)
			}
		}
		s.part.usable = ports
		return ports, c
	}
}

// upDownHops are those that are left from a switch: if a route may still go up, and if it may not.
type upDownHops struct{ either, down uint16 }

// ranked returns the switches from the top down, and by their index the place of each. Those
// that relay nothing are at the bottom, where no route can pass through them.
func (n *Network) ranked() (order []*node, rank []int) {
	rank = slices.Repeat([]int{-1}, len(n.switches))
	for _, endOnly := range []bool{false, true} {
		for _, root := range n.switches {
			if rank[root.index] >= 0 || root.endOnly != endOnly {
				continue
			}
			reached, _ := n.search(root)
			for _, s := range reached {
				if rank[s.index] < 0 && s.endOnly == endOnly {
					rank[s.index], order = len(order), append(order, s)
				}
			}
		}
	}
	return order, rank
}

func hopsTo(last *node, order []*node, rank []int) []upDownHops {
	const never = math.MaxUint16 - 1
	hops := slices.Repeat([]upDownHops{{never, never}}, len(order))
	hops[last.index].down = 0
	for _, s := range slices.Backward(order) {
		for _, p := range s.ports {
			if next := p.peer.node; next != nil && rank[next.index] > rank[s.index] {
				hops[s.index].down = min(hops[s.index].down, hops[next.index].down+1)
			}
		}
	}
	for _, s := range order {
		hops[s.index].either = hops[s.index].down
		for _, p := range s.ports {
			if next := p.peer.node; next != nil && rank[next.index] < rank[s.index] {
				hops[s.index].either = min(hops[s.index].either, hops[next.index].either+1)
			}
		}
	}
	return hops
}
