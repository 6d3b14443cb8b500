package fabric

// A Topology lays out switches and hosts. Hosts get their addresses in the order that
// they are added. It sets toward for all of its switches, or else for none and has the
// routes found by search, which suits only some thousands of them.
type Topology func(*builder)

type builder struct {
	net *Network
	// links has one copy of each kind, which its ports share.
	links map[Link]*Link
}

func (b *builder) addSwitch(region int) *node {
	n := b.net
	s := &node{net: n, salt: mix(n.cfg.Seed + mix(uint64(len(n.switches)+1))), index: len(n.switches), region: region}
	n.switches = append(n.switches, s)
	return s
}

// addHost returns the port of s that leads to it.
func (b *builder) addHost(s *node, link Link) *Port {
	down, up := b.cable(link)
	h := &Host{address: Address(len(b.net.hosts)), port: up, rate: link.Rate}
	up.host, down.toHost, b.net.hosts = h, true, append(b.net.hosts, h)
	s.plug(down)
	return down
}

func (b *builder) addHosts(s *node, count int, link Link) {
	for range count {
		b.addHost(s, link)
	}
}

// join adds a port to each of two switches.
func (b *builder) join(s, other *node, link Link) {
	near, far := b.cable(link)
	s.plug(near)
	other.plug(far)
}

func (s *node) plug(p *Port) {
	p.node, p.ingress, s.ports = s, (*lossyInput)(p), append(s.ports, p)
}

func (b *builder) cable(link Link) (near, far *Port) {
	shared := b.links[link]
	if shared == nil {
		shared = new(link)
		b.links[link] = shared
	}
	n := b.net
	near = &Port{link: shared, number: int32(n.ports), perByte: perByte(link.Rate)}
	far = &Port{link: shared, number: int32(n.ports + 1), perByte: near.perByte, peer: near}
	near.peer, n.ports, n.longest = far, n.ports+2, max(n.longest, link.Delay)
	return near, far
}

// routeAsTree is for a switch whose first ports lead down, each to the next so many addresses
// from first on, and whose others lead up to all the rest. It must have all its ports.
func (s *node) routeAsTree(first, each, down int) {
	ports := s.ports
	s.toward = func(to Address) []*Port {
		if i := uint32(int(to)-first) / uint32(each); int(to) >= first && i < uint32(down) {
			return ports[i : i+1]
		}
		return ports[down:]
	}
}
