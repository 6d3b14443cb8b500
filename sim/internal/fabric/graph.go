package fabric

import (
	"maps"
	"slices"
)

// A Cable joins two nodes of a Graph.
type Cable struct {
	A, B int
	Link
}

// Graph is any nodes and cables. Those that are no switches are hosts, in the order of their
// numbers. Each has a cable, and only to switches.
func Graph(isSwitch []bool, cables []Cable) Topology {
	return func(b *builder) {
		nodes, uplinks := make([]*node, len(isSwitch)), map[int][]Cable{}
		for i, is := range isSwitch {
			if is {
				nodes[i] = b.addSwitch(len(b.net.switches))
			}
		}
		for _, c := range cables {
			if !isSwitch[c.B] {
				c.A, c.B = c.B, c.A
			}
			if isSwitch[c.A] {
				b.join(nodes[c.A], nodes[c.B], c.Link)
			} else {
				uplinks[c.A] = append(uplinks[c.A], c)
			}
		}
		for _, host := range slices.Sorted(maps.Keys(uplinks)) {
			own := uplinks[host]
			if len(own) == 1 {
				b.addHost(nodes[own[0].B], own[0].Link)
				continue
			}
			var sum Link
			for _, c := range own {
				sum.Rate += c.Rate
			}
			s := b.addAdapter(nodes[own[0].B].region, sum.Rate, sum.Rate)
			s.endOnly = true
			for _, c := range own {
				b.join(s, nodes[c.B], c.Link)
			}
		}
	}
}
