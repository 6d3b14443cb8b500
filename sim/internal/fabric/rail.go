package fabric

import "github.com/verbatim-rpc/verbatim/cc"

// In a rail fabric each host is a GPU with a NIC of its own. A fast switch joins the GPUs of a
// server, and those with the same index in their servers form a rail. Addresses count server by server.

// Servers describes them.
type Servers struct {
	Count, GPUs int
	// Inside joins a GPU to its server's switch, and NIC to the network.
	Inside, NIC Link
}

// addAdapter adds a host that has several links, and returns the switch that they plug into.
// What the host has sent waits there in its own memory, so one slow link holds up no other.
// Its links have the rate all together, and those that leave its server the rate outward.
func (b *builder) addAdapter(region int, all, outward cc.Rate) *node {
	s := b.addSwitch(region)
	b.addHost(s, Link{Rate: all}).ingress = unlimited{}
	b.net.hosts[len(b.net.hosts)-1].rate = outward
	return s
}

// addServer returns the adapters of its GPUs, whose port 0 leads to the host, and 1 inside.
// A packet for another server goes out by the rest, but first to the right rail if relay is set.
func (b *builder) addServer(region int, v Servers, relay bool) []*node {
	inside, first := b.addSwitch(region), len(b.net.hosts)
	gpus := make([]*node, v.GPUs)
	for rail := range gpus {
		s := b.addAdapter(region, v.Inside.Rate+v.NIC.Rate, v.NIC.Rate)
		b.join(s, inside, v.Inside)
		s.toward = func(to Address) []*Port {
			switch i := int(to) - first; {
			case i == rail:
				return s.ports[:1]
			case 0 <= i && i < v.GPUs, relay && int(to)%v.GPUs != rail:
				return s.ports[1:2]
			}
			return s.ports[2:]
		}
		gpus[rail] = s
	}
	inside.toward = func(to Address) []*Port { return inside.ports[int(to)%v.GPUs:][:1] }
	return gpus
}

const (
	// railLeaf is the most servers on one switch of a rail, and the number of a rail's spines.
	railLeaf = 64
	// regionServers share a partition.
	regionServers = 4
)

// RailOnly gives each rail a network of its own, and nothing joins them. That is one switch, or
// for more servers than that holds, two tiers. Traffic between rails is relayed by the GPU that is
// in the sender's server and on the receiver's rail.
func RailOnly(v Servers, trunk Link) Topology {
	return func(b *builder) {
		leaves := (v.Count + railLeaf - 1) / railLeaf
		regions := (v.Count + regionServers - 1) / regionServers
		spines := make([][]*node, v.GPUs)
		for i := 0; leaves > 1 && i < v.GPUs*railLeaf; i++ {
			spines[i%v.GPUs] = append(spines[i%v.GPUs], b.addSwitch(i%regions))
		}
		for first := 0; first < v.Count; first += railLeaf {
			row, servers := make([]*node, v.GPUs), min(railLeaf, v.Count-first)
			for rail := range row {
				row[rail] = b.addSwitch((first/regionServers + rail) % regions)
			}
			for i := range servers {
				for rail, gpu := range b.addServer((first+i)/regionServers, v, true) {
					b.join(gpu, row[rail], v.NIC)
				}
			}
			for rail, leaf := range row {
				for _, spine := range spines[rail] {
					b.join(leaf, spine, trunk)
				}
				leaf.routeAsTree(first*v.GPUs, v.GPUs, servers)
			}
		}
		for _, rail := range spines {
			for _, spine := range rail {
				spine.routeAsTree(0, railLeaf*v.GPUs, leaves)
			}
		}
	}
}
