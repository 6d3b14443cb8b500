package sim

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A Scenario is a pattern of traffic, and the fabric that it is usually run on.
type Scenario struct {
	Name, Summary string
	// flags are those that it takes, of the ones that only some scenarios do.
	flags string
	// ignores are those that it does not take, of the rest.
	ignores string
	// adjust turns the common defaults into the scenario's.
	adjust func(*Config)
	check  func(*Config) error
	// hosts is how many it needs.
	hosts func(*Config) int
	// trunkFactor, if set, is how much faster trunks are than the hosts' links.
	trunkFactor  int
	needsPackets bool
	// traffic readies the run, and returns its flows in the order of their starts.
	traffic func(*world) iter.Seq[flow]
}

// longFlags are those of every scenario whose flows are long.
const longFlags = "flows size stagger "

// Scenarios lists all that there are.
var Scenarios []*Scenario

func init() {
	Scenarios = []*Scenario{{
		Name: "incast", Summary: "Long flows into one port", flags: longFlags + "senders",
		adjust:  func(c *Config) { c.Duration = 200 * time.Millisecond },
		hosts:   func(c *Config) int { return c.Senders + 1 },
		traffic: func(w *world) iter.Seq[flow] { return w.long(w.incast()) },
	}, {
		Name: "victim", Summary: "An incast, and a flow to another host that shares only its first trunk", flags: "senders",
		adjust: func(c *Config) {
			c.Topology, c.Leaves, c.Spines, c.Duration = "leaf-spine", 3, 1, 100*time.Millisecond
		},
		hosts:       func(c *Config) int { return 3 * (c.Senders + 1) },
		trunkFactor: 2, needsPackets: true,
		traffic: func(w *world) iter.Seq[flow] {
			return w.long(append(w.incast(), flow{from: fabric.Address(w.cfg.Senders), to: w.last() / 2, victim: true}))
		},
	}, {
		Name: "loss", Summary: "Long flows on a path that loses or trims packets at random", flags: longFlags + "senders",
		adjust: func(c *Config) {
			c.Topology, c.Senders, c.Rate, c.Loss = "leaf-spine", 1, 100*Gbps, 0.01
			c.Controller, c.Recovery, c.Fabric = "none", "dcp", "trim"
		},
		hosts:        func(c *Config) int { return 2 * c.Senders },
		needsPackets: true,
		traffic:      (*world).pairs,
	}, {
		Name: "workload", Summary: "Messages of many sizes between random hosts, at a given load", flags: "workload load",
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.Delay, c.PortBuffer = "fat-tree", 54, 2*time.Microsecond, 240e3
			c.Controller, c.Workload, c.Duration = "none", builtIn[0], 0
		},
		hosts:   func(*Config) int { return 2 },
		traffic: func(w *world) iter.Seq[flow] { return w.uniform(len(w.net.Hosts())) },
	}, {
		Name: "hotspot", Summary: "Messages of many sizes into one port, at a given load", flags: "senders workload load",
		adjust: func(c *Config) { c.Senders, c.Workload, c.Duration = 16, builtIn[1], 0 },
		hosts:  func(c *Config) int { return c.Senders + 1 },
		traffic: func(w *world) iter.Seq[flow] {
			w.watch(w.last())
			return w.offer(1, func() (from, to int) { return w.random.IntN(w.cfg.Senders), int(w.last()) })
		},
	}, {
		Name: "multipath", Summary: "Long flows between two leaves, which collide on the way to the spines", flags: longFlags + "senders",
		adjust: func(c *Config) {
			c.Topology, c.Senders, c.Spines, c.Duration = "leaf-spine", 8, 8, 10*time.Millisecond
			c.Controller, c.Recovery = "swift", "dcp"
		},
		hosts:   func(c *Config) int { return 2 * c.Senders },
		traffic: (*world).pairs,
	}, {
		Name: "permutation", Summary: "A long flow from each host, and one to each", flags: longFlags,
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.MTU, c.Duration = "fat-tree", 54, 4096, 5*time.Millisecond
			c.Controller, c.Recovery = "swift", "dcp"
		},
		hosts:   func(*Config) int { return 2 },
		traffic: func(w *world) iter.Seq[flow] { return w.long(circle(w.random.Perm(len(w.net.Hosts())))) },
	}, {
		Name: "all-to-all", Summary: "A flow from each host to every other", flags: "size",
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.MTU, c.Size, c.Duration, c.Controller = "rail-only", 32, 4096, 1<<20, 0, "none"
		},
		check: func(c *Config) error {
			if c.Wiring != nil {
				return within("topology's hosts", len(c.Wiring.nodes), 2, 1024)
			}
			return within("hosts", c.Hosts, 2, 1024)
		},
		hosts:   func(*Config) int { return 2 },
		traffic: (*world).allToAll,
	}, {
		Name: "longhaul", Summary: "Long flows over 80 km into one port of half the rate, with one BDP of buffer", flags: longFlags + "senders",
		adjust: func(c *Config) {
			c.Topology, c.Senders, c.Rate, c.Buffer, c.Duration = "dumbbell", 16, 50*Gbps, 0, 50*time.Millisecond
			c.Controller, c.Fabric = "none", "bifrost"
		},
		hosts:       func(c *Config) int { return 2 * c.Senders },
		trunkFactor: 2,
		traffic:     func(w *world) iter.Seq[flow] { return w.long(w.incast()) },
	}, {
		Name: "priorities", Summary: "Several priorities over 80 km, of which some have a receiver that is slow or stopped",
		flags: longFlags + "priorities stopped drain",
		adjust: func(c *Config) {
			c.Topology, c.Rate, c.MTU, c.Buffer, c.Duration = "dumbbell", 100*Gbps, 4096, 0, 40*time.Millisecond
			c.Controller, c.Fabric, c.Priorities, c.Stopped, c.Flows, c.Stagger = "none", "bifrostx", 8, 1, []int{8}, 2*time.Millisecond
		},
		hosts:        func(c *Config) int { return 2 * c.Priorities },
		needsPackets: true,
		traffic:      (*world).priorities,
	}, {
		Name: "tenants", Summary: "Machines with weights share a port, and the first opens 100 flows",
		flags: "flows stagger weights receivers",
		adjust: func(c *Config) {
			c.Weights, c.Flows, c.Distance = []float64{1, 2, 4}, []int{100, 1}, 0.2
			c.Controller, c.Recovery, c.Fabric = "none", "irn", "slit"
		},
		check:        func(c *Config) error { return within("weights, in number,", len(c.Weights), 1, 4096) },
		hosts:        func(c *Config) int { return 2 * max(len(c.Weights), c.Receivers) },
		needsPackets: true,
		traffic:      (*world).tenants,
	}, {
		Name: "bcube", Summary: "An incast on BCube, while each other server sends a long flow to another", flags: longFlags + "senders",
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.Duration = "bcube", 16, 5*time.Millisecond
			c.Controller, c.Fabric = "none", "portfc"
		},
		hosts: func(c *Config) int { return c.Senders + 3 },
		traffic: func(w *world) iter.Seq[flow] {
			order := w.random.Perm(int(w.last()))
			var incast []flow
			for _, from := range order[:w.cfg.Senders] {
				incast = append(incast, flow{from: fabric.Address(from), to: w.last()})
			}
			return w.long(append(incast, circle(order[w.cfg.Senders:])...))
		},
	}, {
		Name: "replicate", Summary: "One stream of 8 KiB writes to several replicas", flags: "mode replicas",
		adjust:       func(c *Config) { c.Rate, c.Controller, c.Duration = 100*Gbps, "none", 10*time.Millisecond },
		check:        (*Config).checkReplication,
		hosts:        func(c *Config) int { return c.Replicas + 1 },
		needsPackets: true,
		traffic:      (*world).replicate,
	}, {
		Name: "allreduce", Summary: "The hosts sum a vector, by the schedules that package collective runs",
		flags: "algorithm size placement segment workload load",
		adjust: func(c *Config) {
			c.Algorithm, c.Placement, c.Size, c.Segment, c.Hosts, c.Duration = "ring", "ordered", 16<<20, 256<<10, 32, 0
			c.Rate, c.MTU, c.Controller, c.Workload, c.Load = 100*Gbps, 4096, "none", builtIn[0], 0
		},
		check:   (*Config).checkAllReduce,
		hosts:   func(c *Config) int { return c.Hosts },
		traffic: (*world).allReduce,
	}, {
		Name: "replay", Summary: "The flows of a file: HPCC's, htsim's connection matrix, or CSV", flags: "traffic",
		adjust: func(c *Config) { c.Topology, c.Rate, c.Duration = "fat-tree", 100*Gbps, 0 },
		check: func(c *Config) error {
			if c.Traffic == nil {
				return errors.New("name the file of flows with --traffic")
			}
			return c.Traffic.fits(c.Wiring)
		},
		hosts:   func(c *Config) int { return c.Traffic.hosts(c.Wiring) },
		traffic: (*world).replay,
	}, {
		Name: "monitor", Summary: "Hosts keep their flows' rates in WaveSketch, and switches sample congestion marks",
		flags: "workload load buckets details sampling",
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.Rate, c.Duration, c.Marking = "fat-tree", 16, 100*Gbps, monitorPeriod, Marking{20e3, 200e3, 0.01}
			c.Workload, c.Load, c.Buckets, c.Details, c.Sampling = builtIn[0], 0.25, 32, 55, 64
		},
		check:        (*Config).checkMonitor,
		hosts:        func(*Config) int { return 2 },
		needsPackets: true,
		traffic:      (*world).monitored,
	}, {
		Name: "diagnose", Summary: "A training job hides a fault, which the analyser of verbatim diagnose must find",
		flags: "fault size workload load",
		adjust: func(c *Config) {
			c.Topology, c.Hosts, c.Leaves, c.Rate, c.MTU, c.PortBuffer = "leaf-spine", 16, 4, 100*Gbps, 4096, 240e3
			c.Fault, c.Size, c.Segment, c.Workload, c.Load, c.Duration = "slow-host", 4<<20, 64<<10, builtIn[2], 0.02, 0
		},
		check:        (*Config).checkTraining,
		hosts:        func(c *Config) int { return c.Hosts },
		needsPackets: true,
		traffic:      (*world).train,
	}, loadScenario}
}

// LookupScenario finds a scenario by its name, which is the one that `verbatim sim` takes.
func LookupScenario(name string) (*Scenario, error) {
	if i := slices.IndexFunc(Scenarios, func(s *Scenario) bool { return s.Name == name }); i >= 0 {
		return Scenarios[i], nil
	}
	var names []string
	for _, s := range Scenarios {
		names = append(names, s.Name)
	}
	return nil, fmt.Errorf("there is no scenario %q; choose one of %s", name, strings.Join(names, ", "))
}

// Defaults returns the scenario as it runs when nothing is said.
func (s *Scenario) Defaults() Config {
	c := Config{
		Scenario: s.Name, Seed: 1, Duration: 20 * time.Millisecond, Model: "packet",
		Transport: "rc", Controller: "dcqcn", Recovery: "gbn", Tuning: "fabric", Host: "nic", MTU: 1024, Window: verbs.MaxWindow,
		Senders: 4, Receivers: 1, Load: 0.7, Replicas: 3, Mode: "switch", Priorities: 1,
		Topology: "star", Leaves: 2, Spines: 4, Levels: 2, GPUs: 8, Rate: 40 * Gbps, Delay: time.Microsecond, Distance: 80,
		Fabric: "pfc", Routing: "ecmp", Buffer: 12e6, Marking: Marking{Chance: 0.01}, SlowLink: 1, Reroute: time.Millisecond,
		Dimensions: 2, Threshold: -1, ClassLanes: "separate", Speedup: 1,
	}
	s.adjust(&c)
	return c
}
