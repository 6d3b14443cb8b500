package fabric

const (
	// A NIC has two ports, each of half its rate and on a leaf of its own.
	astralPorts = 2
	// astralWidth is a leaf's uplinks at full size.
	astralWidth = 64
)

// Astral joins each rail at the second tier, and rails and pods at the third. With a width of h,
// a block has 2h servers and a leaf for each rail and port. A leaf has h uplinks. A pod has up to
// h blocks, and h aggregation switches for each place of a leaf. The i-th of each such set is joined
// to all h cores of group i. The width is the least at which two pods hold the servers.
func Astral(v Servers, trunk Link) Topology {
	return func(b *builder) {
		h := 1
		for 2*h*2*h < v.Count && h < astralWidth {
			h++
		}
		perBlock, places := 2*h, v.GPUs*astralPorts
		blocks := (v.Count + perBlock - 1) / perBlock
		cores := make([]*node, h*h)
		for i := range cores {
			cores[i] = b.addSwitch(i % blocks)
		}
		for first := 0; first < blocks; first += h {
			aggregation := make([]*node, places*h)
			inPod := min(h, blocks-first)
			for i := range aggregation {
				aggregation[i] = b.addSwitch(first + i%inPod)
			}
			for block := first; block < first+inPod; block++ {
				b.addBlock(block, v, trunk, aggregation)
			}
			for i, s := range aggregation {
				for _, core := range cores[i%h*h:][:h] {
					b.join(s, core, trunk)
				}
				s.routeAsRail(first*perBlock*v.GPUs, perBlock*v.GPUs, inPod, i/h/astralPorts, v.GPUs)
			}
		}
		for _, core := range cores {
			core.toward = func(to Address) []*Port {
				pod, rail := int(to)/(h*perBlock*v.GPUs), int(to)%v.GPUs
				return core.ports[(pod*v.GPUs+rail)*astralPorts:][:astralPorts]
			}
		}
	}
}

func (b *builder) addBlock(block int, v Servers, trunk Link, aggregation []*node) {
	leaves, first := make([]*node, v.GPUs*astralPorts), len(b.net.hosts)
	h := len(aggregation) / len(leaves)
	for i := range leaves {
		leaves[i] = b.addSwitch(block)
	}
	port := v.NIC
	port.Rate /= astralPorts
	for range 2 * h {
		for rail, gpu := range b.addServer(block, v, false) {
			for _, leaf := range leaves[rail*astralPorts:][:astralPorts] {
				b.join(gpu, leaf, port)
			}
		}
	}
	for i, leaf := range leaves {
		for _, above := range aggregation[i*h:][:h] {
			b.join(leaf, above, trunk)
		}
		leaf.routeAsRail(first, v.GPUs, 2*h, i/astralPorts, v.GPUs)
	}
}

// routeAsRail is routeAsTree for a switch that leads down only to one rail.
func (s *node) routeAsRail(first, each, down, rail, rails int) {
	s.routeAsTree(first, each, down)
	tree, up := s.toward, s.ports[down:]
	s.toward = func(to Address) []*Port {
		if int(to)%rails != rail {
			return up
		}
		return tree(to)
	}
}
