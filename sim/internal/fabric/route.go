package fabric

import (
	"slices"
	"time"
)

// A route has the index of the ports that start a shortest path, and that path's
// length. Both are 0 if there is none.
type route struct {
	choice uint16
	hops   uint8
}

// A home is where a host is: the port that leads to it, and that switch's edge.
type home struct {
	downlink *Port
	edge     int
}

// findRoutes routes around the links that are down.
func (n *Network) findRoutes() {
	for _, s := range n.switches {
		s.routes, s.choices = make([]route, len(n.edges)), [][]*Port{nil}
	}
	var ports []*Port
	hops := make([]uint8, len(n.switches))
	for e, edge := range n.edges {
		reached, from := n.search(edge)
		hops[edge.index], edge.routes[e].hops = 1, 1
		for _, s := range reached[1:] {
			hops[s.index] = hops[from[s.index].node.index] + 1
		}
		for _, s := range reached[1:] {
			ports = ports[:0]
			for _, p := range s.ports {
				if next := p.peer.node; next != nil && !p.down && hops[next.index] < hops[s.index] {
					ports = append(ports, p)
				}
			}
			// Most destinations share their ports, which keeps the tables in cache.
			choice := slices.IndexFunc(s.choices, func(c []*Port) bool { return slices.Equal(c, ports) })
			if choice < 0 {
				choice, s.choices = len(s.choices), append(s.choices, slices.Clone(ports))
			}
			s.routes[e] = route{uint16(choice), hops[s.index]}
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
func (s *node) hopsTo(to Address) uint8 {
	if to < 0 {
		return 0
	}
	return s.routes[s.net.homes[to].edge].hops
}

// route returns the way out for p, or nil if there is none.
func (s *node) route(p *Packet, routing Routing) *Port {
	home := s.net.homes[p.To]
	if home.edge == s.edge {
		return home.downlink
	}
	ports := s.choices[s.routes[home.edge].choice]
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
		*twin = Packet{
			Data: append(twin.Data, p.Data...), From: p.From, To: p.To, SourcePort: p.SourcePort,
			Class: p.Class, Control: p.Control, Telemetry: p.Telemetry, in: p.in,
		}
		s.forward(twin, out)
	}
	s.net.pool.put(p)
}
