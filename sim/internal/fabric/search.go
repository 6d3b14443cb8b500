package fabric

import "slices"

// findRoutes gives each switch a table of shortest paths, for a topology that computes none.
// The tables grow with the number of switches times that of those with hosts.
func (n *Network) findRoutes() {
	// A table has, for each switch with hosts, the number of one of its choices of ports.
	type table struct {
		byEdge  []uint16
		choices [][]*Port
	}
	var edges []*node
	edgeOf, downlinks := make([]int32, len(n.hosts)), make([]*Port, len(n.hosts))
	numbers := map[*node]int32{}
	for i, h := range n.hosts {
		s := h.Downlink().node
		if _, known := numbers[s]; !known {
			numbers[s], edges = int32(len(edges)), append(edges, s)
		}
		edgeOf[i], downlinks[i] = numbers[s], h.Downlink()
	}
	tables := make([]table, len(n.switches))
	for i, s := range n.switches {
		t := &tables[i]
		*t = table{make([]uint16, len(edges)), [][]*Port{nil}}
		own, hasHosts := numbers[s]
		s.toward = func(to Address) []*Port {
			if hasHosts && edgeOf[to] == own {
				return downlinks[to : to+1]
			}
			return t.choices[t.byEdge[edgeOf[to]]]
		}
	}

	var ports []*Port
	hops := make([]int, len(n.switches))
	for e, edge := range edges {
		reached, from := n.search(edge)
		hops[edge.index] = 0
		for _, s := range reached[1:] {
			hops[s.index] = hops[from[s.index].node.index] + 1
		}
		for _, s := range reached[1:] {
			ports = ports[:0]
			for _, p := range s.ports {
				next := p.peer.node
				if next != nil && !p.cut && (next == edge || !next.endOnly) && hops[next.index] < hops[s.index] {
					ports = append(ports, p)
				}
			}
			// Most destinations share their ports, which keeps the tables in cache.
			t := &tables[s.index]
			choice := slices.IndexFunc(t.choices, func(c []*Port) bool { return slices.Equal(c, ports) })
			if choice < 0 {
				choice, t.choices = len(t.choices), append(t.choices, slices.Clone(ports))
			}
			t.byEdge[e] = uint16(choice)
		}
	}
}

// search returns the switches that root reaches, nearest first, and by their index
// the port that leads to each.
func (n *Network) search(root *node) (reached []*node, from []*Port) {
	reached, from = []*node{root}, make([]*Port, len(n.switches))
	for i := 0; i < len(reached); i++ {
		if i > 0 && reached[i].endOnly {
			continue
		}
		for _, p := range reached[i].ports {
			if next := p.peer.node; next != nil && next != root && !p.cut && from[next.index] == nil {
				reached, from[next.index] = append(reached, next), p
			}
		}
	}
	return reached, from
}
