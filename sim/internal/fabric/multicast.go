package fabric

import "slices"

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
	g.buildTree(n)
	n.groups = append(n.groups, g)
	return Address(-len(n.groups))
}

func (g *group) buildTree(n *Network) {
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
		twin := s.part.pool.get()
		twin.From, twin.To, twin.Size, twin.SourcePort, twin.Class = p.From, p.To, p.Size, p.SourcePort, p.Class
		twin.Service, twin.Path, twin.in, twin.Data = p.Service, p.Path, p.in, append(twin.Data, p.Data...)
		twin.lane = p.lane
		s.forward(twin, out)
	}
	s.part.pool.put(p)
}
