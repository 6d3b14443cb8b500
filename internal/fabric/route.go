package fabric

import (
	"slices"
	"time"
)

// A route is the ports that start a shortest path, and that path's length.
type route struct {
	ports []*Port
	hops  int
}

// findRoutes routes around the links that are down.
func (n *Network) findRoutes() {
	for _, s := range n.switches {
		s.routes = make([]route, len(n.edges))
	}
	var ports []*Port
	for e, edge := range n.edges {
		reached, _ := n.search(edge)
		edge.routes[e].hops = 1
		for _, s := range reached[1:] {
			hops := 0
			ports = ports[:0]
			for _, p := range s.ports {
				if !p.Trunk() || p.down {
					continue
				}
				// Every switch that is nearer has its route by now.
				if next := p.peer.node.routes[e].hops; next > 0 && (hops == 0 || next < hops) {
					hops, ports = next, append(ports[:0], p)
				} else if next > 0 && next == hops {
					ports = append(ports, p)
				}
			}
			// Most destinations have the ports of the one before, and sharing keeps them in cache.
			if s.routes[e].hops = hops + 1; e > 0 && slices.Equal(ports, s.routes[e-1].ports) {
				s.routes[e].ports = s.routes[e-1].ports
			} else {
				s.routes[e].ports = slices.Clone(ports)
			}
		}
	}
	for _, g := range n.groups {
		g.plant(n)
	}
}

// search returns the switches that root reaches, nearest first, and by their index
// the port that leads to each.
func (n *Network) search(root *node) (reached []*node, from []*Port) {
	reached, from = []*node{root}, make([]*Port, len(n.switches))
	for i := 0; i < len(reached); i++ {
		for _, p := range reached[i].ports {
			if next := p.peer.node; next != nil && next != root && !p.down && from[next.index] == nil {
				reached, from[next.index] = append(reached, next), p
			}
		}
	}
	return reached, from
}

// hopsTo counts the links from s to a host. It is 0 for a group, or if there is no way.
func (s *node) hopsTo(to Address) int {
	if to < 0 {
		return 0
	}
	return s.routes[s.net.hosts[to].Downlink().node.edge].hops
}

// route returns the way out for p, or nil if there is none.
func (s *node) route(p *Packet, routing Routing) *Port {
	last := s.net.hosts[p.To].Downlink()
	if last.node == s {
		return last
	}
	ports := s.routes[last.node.edge].ports
	switch {
	case len(ports) == 0:
		return nil
	case len(ports) == 1:
		return ports[0]
	case routing == ECMP:
		hash := mix(s.salt ^ uint64(p.From)<<40 ^ uint64(p.To)<<16 ^ uint64(p.SourcePort))
		return ports[hash>>32*uint64(len(ports))>>32]
	}
	first := s.net.random.IntN(len(ports))
	best := ports[first]
	for i := 1; routing == Adaptive && i < len(ports); i++ {
		if other := ports[(first+i)%len(ports)]; best.down || !other.down && other.queued < best.queued {
			best = other
		}
	}
	return best
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Fail cuts a trunk, which loses what is sent over it from now on. Adaptive routing
// avoids it at once where it can, and all switches do after reroute.
func (n *Network) Fail(trunk *Port, reroute time.Duration) {
	trunk.down, trunk.peer.down = true, true
	n.At(n.now.Add(reroute), Func(n.findRoutes))
}

// A group is one source's multicast tree.
type group struct {
	source  Address
	members []Address
	// branches are the ports that get a copy, by the index of their switch.
	branches [][]*Port
}

// NewGroup returns an address at which source reaches all members. Switches copy
// its packets where the members' paths part.
func (n *Network) NewGroup(source Address, members []Address) Address {
	g := &group{source: source, members: slices.Clone(members)}
	g.plant(n)
	n.groups = append(n.groups, g)
	return Address(-len(n.groups))
}

func (g *group) plant(n *Network) {
	_, from := n.search(n.hosts[g.source].Downlink().node)
	g.branches = make([][]*Port, len(n.switches))
	for _, member := range g.members {
		for p := n.hosts[member].Downlink(); p != nil && !slices.Contains(g.branches[p.node.index], p); p = from[p.node.index] {
			g.branches[p.node.index] = append(g.branches[p.node.index], p)
		}
	}
}

func (s *node) replicate(p *Packet) {
	for _, out := range s.net.groups[-p.To-1].branches[s.index] {
		twin := s.net.newPacket(len(p.Data))
		data := append(twin.Data, p.Data...)
		*twin = *p
		twin.Data = data
		s.forward(twin, out)
	}
	s.net.pool.put(p)
}
