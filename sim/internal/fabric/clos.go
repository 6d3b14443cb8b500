package fabric

// Star is one switch, with a host on each link.
func Star(links ...Link) Topology {
	return func(b *builder) {
		center := b.addSwitch(0)
		for _, link := range links {
			b.addHost(center, link)
		}
		center.routeAsTree(0, 1, len(links))
	}
}

// Dumbbell is two switches and a link between them. The hosts of the left one come first.
func Dumbbell(left, right []Link, between Link) Topology {
	return func(b *builder) {
		ends := [2]*node{b.addSwitch(0), b.addSwitch(0)}
		for i, links := range [2][]Link{left, right} {
			for _, link := range links {
				b.addHost(ends[i], link)
			}
		}
		b.join(ends[0], ends[1], between)
		ends[0].routeAsTree(0, 1, len(left))
		ends[1].routeAsTree(len(left), 1, len(right))
	}
}

// LeafSpine joins every leaf to every spine. Hosts count leaf by leaf.
func LeafSpine(leaves, spines, hostsPerLeaf int, access, trunk Link) Topology {
	return func(b *builder) {
		top := make([]*node, spines)
		for i := range top {
			top[i] = b.addSwitch(i % leaves)
		}
		for i := range leaves {
			leaf := b.addSwitch(i)
			b.addHosts(leaf, hostsPerLeaf, access)
			for _, spine := range top {
				b.join(leaf, spine, trunk)
			}
			leaf.routeAsTree(i*hostsPerLeaf, 1, hostsPerLeaf)
		}
		for _, spine := range top {
			spine.routeAsTree(0, hostsPerLeaf, leaves)
		}
	}
}

// FatTree has three tiers of switches with k ports, k even, and k³/4 hosts, which
// count pod by pod.
func FatTree(k int, access, trunk Link) Topology {
	return func(b *builder) {
		half := k / 2
		core := make([]*node, half*half)
		for i := range core {
			core[i] = b.addSwitch(i % k)
		}
		for pod := range k {
			aggregation := make([]*node, half)
			for i := range aggregation {
				aggregation[i] = b.addSwitch(pod)
			}
			for i := range half {
				edge := b.addSwitch(pod)
				b.addHosts(edge, half, access)
				for _, s := range aggregation {
					b.join(edge, s, trunk)
				}
				edge.routeAsTree((pod*half+i)*half, 1, half)
			}
			for i, s := range aggregation {
				for _, above := range core[i*half:][:half] {
					b.join(s, above, trunk)
				}
				s.routeAsTree(pod*half*half, half, half)
			}
		}
		for _, s := range core {
			s.routeAsTree(0, half*half, k)
		}
	}
}
