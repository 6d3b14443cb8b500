package fabric

// A Topology lays out switches and hosts. Hosts get their addresses in the order
// that its constructor gives.
type Topology func(builder)

// Star is one switch, with a host on each link.
func Star(links ...Link) Topology {
	return func(b builder) {
		center := b.addSwitches(1)[0]
		for _, link := range links {
			b.addHosts(center, 1, link)
		}
	}
}

// LeafSpine joins every leaf to every spine. Hosts count leaf by leaf.
func LeafSpine(leaves, spines, hostsPerLeaf int, access, trunk Link) Topology {
	return func(b builder) {
		top := b.addSwitches(spines)
		for _, leaf := range b.addSwitches(leaves) {
			b.addHosts(leaf, hostsPerLeaf, access)
			b.join(leaf, top, trunk)
		}
	}
}

// FatTree has three tiers of switches with k ports, k even, and k³/4 hosts, which
// count pod by pod.
func FatTree(k int, access, trunk Link) Topology {
	return func(b builder) {
		half := k / 2
		core := b.addSwitches(half * half)
		for range k {
			aggregation := b.addSwitches(half)
			for i, s := range aggregation {
				b.join(s, core[i*half:][:half], trunk)
			}
			for _, edge := range b.addSwitches(half) {
				b.addHosts(edge, half, access)
				b.join(edge, aggregation, trunk)
			}
		}
	}
}

// BCube has n^levels servers. Each has a link to one switch of each level, which it
// shares with those whose addresses, in base n, differ only in that digit.
//
// Servers relay. Each is therefore a small switch, with its host on a link of no length.
func BCube(n, levels int, link Link) Topology {
	return func(b builder) {
		count := 1
		for range levels {
			count *= n
		}
		servers := b.addSwitches(count)
		for _, server := range servers {
			b.addHosts(server, 1, Link{Rate: link.Rate})
		}
		for digit := 1; digit < count; digit *= n {
			level := b.addSwitches(count / n)
			for i, server := range servers {
				b.join(server, level[i/(digit*n)*digit+i%digit:][:1], link)
			}
		}
	}
}

// Dumbbell is two switches and a link between them. The hosts of the left one come first.
func Dumbbell(left, right []Link, between Link) Topology {
	return func(b builder) {
		ends := b.addSwitches(2)
		for i, links := range [][]Link{left, right} {
			for _, link := range links {
				b.addHosts(ends[i], 1, link)
			}
		}
		b.join(ends[0], ends[1:], between)
	}
}

type builder struct{ *Network }

func (b builder) addSwitches(count int) []*node {
	for range count {
		b.switches = append(b.switches, &node{net: b.Network, salt: b.random.Uint64(), index: len(b.switches), edge: -1})
	}
	return b.switches[len(b.switches)-count:]
}

func (b builder) addHosts(s *node, count int, link Link) {
	if s.edge < 0 {
		s.edge, b.edges = len(b.edges), append(b.edges, s)
	}
	for range count {
		h := &Host{address: Address(len(b.hosts)), port: b.cable(s, link)}
		h.port.host, b.hosts = h, append(b.hosts, h)
		b.homes = append(b.homes, home{h.Downlink(), s.edge})
	}
}

func (b builder) join(s *node, others []*node, link Link) {
	for _, other := range others {
		end := b.cable(s, link)
		end.node, other.ports = other, append(other.ports, end)
	}
}

// cable plugs a link into s, and returns its loose end.
func (b builder) cable(s *node, link Link) *Port {
	ends := new([2]Port)
	for i := range ends {
		p := &ends[i]
		*p = Port{net: b.Network, peer: &ends[1-i], link: link, number: int32(b.ports), perByte: 1e12 / float64(link.Rate)}
		p.data = &p.plain
		b.ports++
	}
	ends[0].node, s.ports = s, append(s.ports, &ends[0])
	b.longest = max(b.longest, link.Delay)
	return &ends[1]
}
