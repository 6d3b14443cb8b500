// Package sim runs the product's own engines on a simulated fabric: the soft device, the ud
// transport, the feeds of group calls and their switch, the schedules of collectives, and any
// registered controller and recovery scheme. It models none of them itself.
//
// A run reads no clock, and all its randomness comes from its seed. It gives the same result on
// any number of threads.
package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Config describes a run. Start from a scenario's Defaults. Errors name the fields
// by their flags in `verbatim sim`.
type Config struct {
	Scenario string
	Seed     uint64
	// Duration is how long traffic is offered. For a workload, 0 derives it. Flows of a given
	// Size or from Traffic are waited for, but no longer than this unless it is 0. An allreduce
	// is repeated for this long.
	Duration time.Duration
	// Model is "packet", or "flow" for an approximation by rates.
	Model string
	// Threads is the most to use, or 0 for all cores.
	Threads int

	// Controller may name one for each class of flows, with the classes' shares of the flows if
	// they differ: "dcqcn+swift", or "dcqcn:3+swift".
	Transport, Controller string
	// Recovery, Fabric and Topology are the scenario's if they are empty, unless the controller or
	// the algorithm needs another.
	Recovery string
	// Tuning is "fabric" to set the controller's parameters from the fabric's rate and
	// round trip, or "none". Params override either. A name such as "dcqcn.g" is for one controller.
	Tuning string
	Params cc.Params
	// Host is "nic" for the timing of hardware, or "socket" for the soft device's own.
	Host   string
	MTU    int
	Window cc.Bytes

	Senders, Receivers int
	// Flows is how many each sender opens. The last number stands for all further senders.
	Flows []int
	// Size is that of each flow, or 0 for flows without end; or that of an allreduce's vector.
	Size cc.Bytes
	// Stagger is the time between two senders' starts.
	Stagger  time.Duration
	Workload *Workload
	Load     float64
	Traffic  *Traffic
	Weights  []float64
	// Pattern is the traffic of the scenario load. HotShare of the hosts send to a hotspot, and a Shift of 0 is half of them.
	Pattern  string
	HotShare float64
	Shift    int
	Replicas int
	// Mode is how replicas are reached: "switch", "multicast" or "fanout".
	Mode string
	// Of the Priorities, the receivers of Stopped take only the share Drain of their links.
	Priorities, Stopped int
	Drain               float64
	// Algorithm, Placement and Segment are those of an allreduce.
	Algorithm, Placement string
	Segment              cc.Bytes
	// Fault is hidden in a training job.
	Fault string
	// A host's sketch has Buckets in each shared row, which keep so many Details. A switch mirrors one
	// marked packet in Sampling.
	Buckets, Details, Sampling int

	// Wiring, if set, takes the place of Topology and of the fields that shape it.
	Topology string
	Wiring   *Wiring
	// Hosts is the least number; a scenario or a topology may need more.
	Hosts, Leaves, Spines, Levels int
	// GPUs is how many hosts share a server, in a rail fabric.
	GPUs int
	// Rate is that of the hosts' links. Those between switches have TrunkRate, or if that is 0,
	// the scenario's multiple of Rate. Those inside a server have InsideRate, or 4 times Rate.
	Rate, TrunkRate, InsideRate cc.Rate
	Delay                       time.Duration
	// Distance is the length of a dumbbell's link, in kilometres.
	Distance float64
	// Shape, if set, takes the place of Hosts in a dragonfly, a Slim Fly, a torus or a KNS. Without
	// it, the last two have equal sides in so many Dimensions.
	Shape      []int
	Dimensions int

	Fabric, Routing string
	// Threshold is DFAR's, in packets. It learns them if this is negative.
	Threshold float64
	// A credit fabric has so many Lanes, or if that is 0, those that Routing and Queuing need. Queuing
	// may be empty. ClassLanes is "separate" or "shared". AllowDeadlock accepts too few lanes.
	Lanes               int
	Queuing, ClassLanes string
	Speedup             float64
	AllowDeadlock       bool
	// FailedLinks is the share of a tree's trunks that are down from the start.
	FailedLinks float64
	// Buffer is shared by the ports of a switch. If PortBuffer is set, each input has that much to
	// itself instead. If both are 0, each has one BDP of the longest link, or two with Priorities.
	Buffer, PortBuffer cc.Bytes
	Marking            Marking
	// Loss strikes data, and AckLoss acknowledgements and the other control packets.
	Loss, AckLoss float64
	// SlowLink is the share of its rate that one trunk has.
	SlowLink float64
	// FailAt, unless it is 0, is when the busiest trunk fails. Routes avoid it after Reroute.
	FailAt, Reroute time.Duration
}

// Gbps is a gigabit a second.
const Gbps cc.Rate = 1e9 / 8

// complete fills in the topology and the fabric. Each class of flows has its own recovery.
func (c Config) complete() (*Config, *Scenario, error) {
	s, err := LookupScenario(c.Scenario)
	if err != nil {
		return nil, nil, err
	}
	usual := s.Defaults()
	switch {
	case c.Wiring != nil:
		c.Topology, c.Rate = c.Wiring.Name, c.Wiring.hostRate
	case c.Topology == "" && c.Algorithm != "":
		c.Topology = c.topologyForAllReduce()
	case c.Topology == "":
		c.Topology = usual.Topology
	}
	if c.Fabric == "" && slices.Contains(c.controllers(), "ndp") {
		c.Fabric = "ndp"
	} else if c.Fabric == "" && c.wantsCredit(usual.Fabric) {
		c.Fabric = "credit"
	}
	c.Fabric, c.InsideRate = cmp.Or(c.Fabric, usual.Fabric), cmp.Or(c.InsideRate, 4*c.Rate)
	c.takeShape()
	return &c, s, nil
}

// openEnded reports whether the run lasts as long as its traffic takes.
func (c *Config) openEnded() bool { return c.Size > 0 || c.Traffic != nil }

// flowsOf is how many flows the i-th sender opens.
func (c *Config) flowsOf(sender int) int {
	if len(c.Flows) == 0 {
		return 1
	}
	return c.Flows[min(sender, len(c.Flows)-1)]
}
