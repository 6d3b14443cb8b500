package fabric

// Switches counts them, with the routers of a grid and the adapters of hosts with several links.
func (n *Network) Switches() int { return len(n.switches) }

// Diameter is the most links between switches on a minimal route.
func (n *Network) Diameter() (most int) {
	edges := n.oneHostOfEachSwitch()
	// links counts the one to the host too, so that 0 stands for a switch that has not been seen.
	links := make([]int, len(n.switches))
	var from func(*node, Address) int
	from = func(s *node, to Address) int {
		if links[s.index] == 0 {
			links[s.index] = 1
			if out := s.hash(0, to, 0); out != nil && !out.toHost {
				links[s.index] += from(out.peer.node, to)
			}
		}
		return links[s.index]
	}
	for _, to := range edges {
		clear(links)
		for _, h := range edges {
			most = max(most, from(h.Downlink().node, to.address)-1)
		}
	}
	return most
}
