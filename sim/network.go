package sim

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// These tables name the mechanisms of package fabric.
var (
	fabrics = map[string]fabric.Mode{
		"pfc": fabric.PFC, "lossy": fabric.Lossy, "trim": fabric.Trim, "ndp": fabric.NDP, "portfc": fabric.PortFC,
		"bifrost": fabric.Bifrost, "bifrostx": fabric.BifrostX, "slit": fabric.SLIT, "fq": fabric.FairQueuing, "credit": fabric.Credit,
	}
	topologies = map[string]func(shape) fabric.Topology{
		"star": shape.star, "dumbbell": shape.dumbbell, "leaf-spine": shape.leafSpine, "fat-tree": shape.fatTree,
		"bcube": shape.bcube, "rail-only": shape.railOnly, "astral": shape.astral,
		"dragonfly": shape.dragonfly, "slim-fly": shape.slimFly, "torus": shape.torus, "kns": shape.kns,
	}
)

const (
	// perKilometre is the delay of light in fibre.
	perKilometre = 5 * time.Microsecond
	// maxHeaders is room for what any transport and extension adds to a payload.
	maxHeaders = 96
)

// A shape is what a topology is grown to.
type shape struct {
	*Config
	hosts         int
	access, trunk fabric.Link
}

func (s shape) star() fabric.Topology {
	links := slices.Repeat([]fabric.Link{s.access}, s.hosts)
	// An engine inside the switch is one more host, on a link with room for all its copies.
	if s.Scenario == "replicate" && s.Mode == "switch" {
		links = append(links, fabric.Link{Rate: s.Rate * cc.Rate(2*s.Replicas)})
	} else if s.Algorithm == "switch" {
		links = append(links, fabric.Link{Rate: s.Rate * cc.Rate(2*s.hosts)})
	}
	return fabric.Star(links...)
}

func (s shape) dumbbell() fabric.Topology {
	side := slices.Repeat([]fabric.Link{s.access}, (s.hosts+1)/2)
	return fabric.Dumbbell(side, side, s.trunk)
}

func (s shape) leafSpine() fabric.Topology {
	return fabric.LeafSpine(s.Leaves, s.Spines, (s.hosts+s.Leaves-1)/s.Leaves, s.access, s.trunk)
}

func (s shape) fatTree() fabric.Topology {
	k := 2
	for k*k*k/4 < s.hosts {
		k += 2
	}
	return fabric.FatTree(k, s.access, s.trunk)
}

func (s shape) bcube() fabric.Topology {
	n := 2
	for math.Pow(float64(n), float64(s.Levels)) < float64(s.hosts) {
		n++
	}
	return fabric.BCube(n, s.Levels, s.access)
}

func (s shape) railOnly() fabric.Topology { return fabric.RailOnly(s.servers(), s.trunk) }
func (s shape) astral() fabric.Topology   { return fabric.Astral(s.servers(), s.trunk) }

func (s shape) servers() fabric.Servers {
	return fabric.Servers{
		Count: (s.hosts + s.GPUs - 1) / s.GPUs, GPUs: s.GPUs, Inside: fabric.Link{Rate: s.InsideRate, Delay: s.Delay}, NIC: s.access,
	}
}

func (c *Config) hasRails() bool { return c.isOneOf("rail-only", "astral") }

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

// newNetwork builds the fabric that a scenario runs on. Switches record their hops if telemetry is set.
func newNetwork(c *Config, s *Scenario, telemetry bool) *fabric.Network {
	grown := shape{
		Config: c, hosts: max(c.Hosts, s.hosts(c), 2), access: fabric.Link{Rate: c.Rate, Delay: c.Delay},
		trunk: fabric.Link{Rate: cmp.Or(c.TrunkRate, c.Rate*cc.Rate(max(s.trunkFactor, 1))), Delay: c.Delay},
	}
	if c.Topology == "dumbbell" {
		grown.trunk.Delay = time.Duration(c.Distance * float64(perKilometre))
	}
	var topology fabric.Topology
	bdp := max(grown.trunk.BDP(), grown.access.BDP())
	if c.Wiring != nil {
		topology, bdp = fabric.Graph(c.Wiring.isSwitch, c.Wiring.cables), c.Wiring.largestBDP()
	} else {
		topology = topologies[c.Topology](grown)
	}

	cfg := fabric.Config{
		Seed: c.Seed, Mode: fabrics[c.Fabric], Buffer: c.Buffer, PortBuffer: c.PortBuffer,
		Frame: c.frame(), Marking: c.marking(), Loss: c.Loss, ControlLoss: c.AckLoss, Priorities: c.Priorities, Trim: trim,
		Threads: cmp.Or(c.Threads, runtime.GOMAXPROCS(0)), Serial: c.Traffic != nil && len(c.Traffic.triggers) > 0,
	}
	for _, weight := range c.Weights {
		cfg.Weights = append(cfg.Weights, weight/slices.Min(c.Weights))
	}
	if s.Name == "load" {
		// Bare packets have no headers to keep, or to record hops in.
		cfg.Trim = func(packet []byte) ([]byte, bool) { return packet, false }
	} else if telemetry {
		cfg.Observe = recordHop
	}
	c.equipLanes(&cfg, bdp)
	if cfg.Buffer == 0 && cfg.PortBuffer == 0 {
		cfg.PortBuffer = max(cc.Bytes(min(c.Priorities, 2))*bdp, 4*cfg.Frame)
	}
	if c.Model == "flow" {
		cfg.Mode, cfg.Serial = fabric.Lossy, true
	}
	n := fabric.New(cfg, topology)
	if c.SlowLink < 1 {
		slowTrunk(n, c.SlowLink)
	}
	return n
}

// slowTrunk slows the first trunk on a way from the first host to the last, or else any.
func slowTrunk(n *fabric.Network, share float64) {
	ports := slices.Concat(n.AppendPath(nil, 0, fabric.Address(len(n.Hosts())-1), 0), n.Ports())
	trunk := ports[slices.IndexFunc(ports, (*fabric.Port).Trunk)]
	trunk.Slow(share)
	trunk.Peer().Slow(share)
}

func trim(packet []byte) ([]byte, bool) {
	if aggregate.Is(packet) {
		return packet, false
	}
	return simhost.Trim(packet)
}

func recordHop(p *fabric.Packet, out *fabric.Port) {
	if !aggregate.Is(p.Data) {
		simhost.RecordHop(p.Data, simhost.Hop{
			Port: uint8(out.Number()), Time: time.Duration(out.Now()), Sent: int64(out.Sent()), Queue: int64(out.Queue()), Rate: int64(out.Rate()),
		})
	}
}

// roundTrip is that of a full packet and its acknowledgement, in an idle network.
func roundTrip(path fabric.Path, mtu int) time.Duration {
	return path.Transit(1, mtu+simhost.HeaderSize, mtu+simhost.HeaderSize) + path.Transit(1, simhost.AckSize, simhost.AckSize)
}

// idealTime is how long standard RoCEv2 would take to deliver a message in an idle
// network, at the full rate from the start.
func idealTime(path fabric.Path, size int64, mtu int) time.Duration {
	whole := (size - 1) / int64(mtu)
	return path.Transit(whole+1, mtu+simhost.HeaderSize, int(size-whole*int64(mtu))+simhost.HeaderSize)
}

// packetsOf is how many a message takes.
func packetsOf(size int64, mtu int) int64 { return (size-1)/int64(mtu) + 1 }
