package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	// perKilometre is the delay of light in fibre.
	perKilometre = 5 * time.Microsecond
	// maxHeaders is room for what any transport and extension adds to a payload.
	maxHeaders = 96
)

// frame is the size of the largest packet on a link.
func (c *Config) frame() cc.Bytes { return cc.Bytes(c.MTU) + maxHeaders + fabric.Overhead }

// Marking says when switches set ECN marks: from a queue of Min bytes, with a Chance that is
// reached at Max, and always beyond. A threshold of 0 is DCQCN's, scaled to the links' rate.
type Marking fabric.Marking

// marking fills in DCQCN's thresholds, which are for 40 Gb/s.
func (c *Config) marking() fabric.Marking {
	m, scale := fabric.Marking(c.Marking), float64(c.Rate/(40*Gbps))
	m.Max = cmp.Or(m.Max, max(cc.Bytes(200e3*scale), 8*c.frame()))
	m.Min = cmp.Or(m.Min, m.Max/40)
	return m
}

// newNetwork builds the fabric that a scenario runs on.
func newNetwork(c *Config, s *Scenario) *fabric.Network {
	access := fabric.Link{Rate: c.Rate, Delay: c.Delay}
	trunk := fabric.Link{Rate: cmp.Or(c.TrunkRate, c.Rate*cc.Rate(max(s.trunkFactor, 1))), Delay: c.Delay}
	hosts := max(c.Hosts, s.hosts(c), 2)

	var topology fabric.Topology
	switch c.Topology {
	case "star":
		links := slices.Repeat([]fabric.Link{access}, hosts)
		if c.Scenario == "replicate" && c.Mode == "switch" {
			// The replicating engine is inside the switch, with room for all its copies.
			links = append(links, fabric.Link{Rate: c.Rate * cc.Rate(2*c.Replicas)})
		}
		topology = fabric.Star(links...)
	case "leaf-spine":
		topology = fabric.LeafSpine(c.Leaves, c.Spines, (hosts+c.Leaves-1)/c.Leaves, access, trunk)
	case "fat-tree":
		k := 2
		for k*k*k/4 < hosts {
			k += 2
		}
		topology = fabric.FatTree(k, access, trunk)
	case "bcube":
		n := 2
		for math.Pow(float64(n), float64(c.Levels)) < float64(hosts) {
			n++
		}
		topology = fabric.BCube(n, c.Levels, access)
	case "dumbbell":
		side := slices.Repeat([]fabric.Link{access}, (hosts+1)/2)
		trunk.Delay = time.Duration(c.Distance * float64(perKilometre))
		topology = fabric.Dumbbell(side, side, trunk)
	}

	cfg := fabric.Config{
		Seed: c.Seed, Mode: fabrics[c.Fabric], Routing: routings[c.Routing], Buffer: c.Buffer, PortBuffer: c.PortBuffer,
		Frame: c.frame(), Marking: c.marking(), Loss: c.Loss, Trim: simhost.Trim, Record: recordHop,
	}
	if cfg.Buffer == 0 && cfg.PortBuffer == 0 {
		cfg.PortBuffer = max(trunk.BDP(), access.BDP(), 4*cfg.Frame)
	}
	return fabric.New(cfg, topology)
}

func recordHop(packet []byte, h fabric.Hop) {
	simhost.RecordHop(packet, simhost.Hop{
		Port: uint8(h.Port), Time: time.Duration(h.Now), Sent: int64(h.Sent), Queue: int64(h.Queue), Rate: int64(h.Rate),
	})
}

// roundTrip is that of a full packet and its acknowledgement, in an idle network.
func roundTrip(n *fabric.Network, from, to fabric.Address, mtu int) time.Duration {
	return n.Transit(from, to, 1, mtu+simhost.HeaderSize, mtu+simhost.HeaderSize) + n.Transit(to, from, 1, simhost.AckSize, simhost.AckSize)
}

// idealTime is how long standard RoCEv2 would take to deliver a message in an idle
// network, at the full rate from the start.
func idealTime(n *fabric.Network, from, to fabric.Address, size int64, mtu int) time.Duration {
	whole := int((size - 1) / int64(mtu))
	return n.Transit(from, to, whole+1, mtu+simhost.HeaderSize, int(size)-whole*mtu+simhost.HeaderSize)
}
