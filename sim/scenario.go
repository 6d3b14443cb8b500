package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A Scenario is a pattern of traffic, and the fabric that it is usually run on.
type Scenario struct {
	Name, Summary string
	// adjust turns the common defaults into the scenario's.
	adjust func(*Config)
	// hosts is how many it needs.
	hosts func(*Config) int
	// trunkFactor, if set, is how much faster trunks are than the hosts' links.
	trunkFactor int
	start       func(*world)
}

// Scenarios lists all that there are.
var Scenarios = []*Scenario{{
	Name: "incast", Summary: "Long flows into one port",
	adjust: func(c *Config) { c.Duration = 200 * time.Millisecond },
	hosts:  func(c *Config) int { return c.Senders + 1 },
	start:  (*world).startIncast,
}, {
	Name: "victim", Summary: "An incast, and a flow to another host that shares only its first trunk",
	adjust: func(c *Config) {
		c.Topology, c.Leaves, c.Spines, c.Duration = "leaf-spine", 3, 1, 100*time.Millisecond
	},
	hosts:       func(c *Config) int { return 3 * (c.Senders + 1) },
	trunkFactor: 2,
	start: func(w *world) {
		w.startIncast()
		w.victim = w.startFlow(fabric.Address(w.cfg.Senders), w.last()/2, endless)
	},
}, {
	Name: "loss", Summary: "Long flows on a path that loses or trims packets at random",
	adjust: func(c *Config) {
		c.Topology, c.Senders, c.Rate, c.Loss = "leaf-spine", 1, 100*Gbps, 0.01
		c.Controller, c.Recovery, c.Fabric = "none", "dcp", "trim"
	},
	hosts: func(c *Config) int { return 2 * c.Senders },
	start: (*world).startPairs,
}, {
	Name: "workload", Summary: "Messages of many sizes between random hosts, at a given load",
	adjust: func(c *Config) {
		c.Topology, c.Hosts, c.Delay, c.PortBuffer = "fat-tree", 54, 2*time.Microsecond, 240e3
		c.Controller, c.Workload, c.Duration = "none", builtIn[0], 0
	},
	hosts: func(*Config) int { return 2 },
	start: func(w *world) {
		hosts := len(w.machines)
		w.offer(hosts, func() (from, to int) {
			from = w.random.IntN(hosts)
			return from, (from + 1 + w.random.IntN(hosts-1)) % hosts
		})
	},
}, {
	Name: "hotspot", Summary: "Messages of many sizes into one port, at a given load",
	adjust: func(c *Config) { c.Senders, c.Workload, c.Duration = 16, builtIn[1], 0 },
	hosts:  func(c *Config) int { return c.Senders + 1 },
	start: func(w *world) {
		w.watch(w.last())
		w.offer(1, func() (from, to int) { return w.random.IntN(w.cfg.Senders), int(w.last()) })
	},
}, {
	Name: "multipath", Summary: "Long flows between two leaves, which collide on the way to the spines",
	adjust: func(c *Config) {
		c.Topology, c.Senders, c.Spines, c.Duration = "leaf-spine", 8, 8, 10*time.Millisecond
		c.Controller, c.Recovery = "swift", "dcp"
	},
	hosts: func(c *Config) int { return 2 * c.Senders },
	start: (*world).startPairs,
}, {
	Name: "longhaul", Summary: "Long flows over 80 km into one port of half the rate, with one BDP of buffer",
	adjust: func(c *Config) {
		c.Topology, c.Senders, c.Rate, c.Buffer, c.Duration = "dumbbell", 16, 50*Gbps, 0, 50*time.Millisecond
		c.Controller, c.Fabric = "none", "bifrost"
	},
	hosts:       func(c *Config) int { return 2 * c.Senders },
	trunkFactor: 2,
	start:       (*world).startIncast,
}, {
	Name: "bcube", Summary: "An incast on BCube, while each other server sends a long flow to another",
	adjust: func(c *Config) {
		c.Topology, c.Hosts, c.Duration = "bcube", 16, 5*time.Millisecond
		c.Controller, c.Fabric = "none", "portfc"
	},
	hosts: func(c *Config) int { return c.Senders + 3 },
	start: func(w *world) {
		order := w.random.Perm(int(w.last()))
		senders, ring := order[:w.cfg.Senders], order[w.cfg.Senders:]
		for _, from := range senders {
			w.startFlow(fabric.Address(from), w.last(), endless)
		}
		for i, from := range ring {
			w.startFlow(fabric.Address(from), fabric.Address(ring[(i+1)%len(ring)]), endless)
		}
	},
}, {
	Name: "replicate", Summary: "One stream of 8 KiB writes to several replicas",
	adjust: func(c *Config) { c.Rate, c.Controller, c.Duration = 100*Gbps, "none", 10*time.Millisecond },
	hosts:  func(c *Config) int { return c.Replicas + 1 },
	start:  (*world).startReplication,
}}

// LookupScenario finds a scenario by its name.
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
		Scenario: s.Name, Seed: 1, Duration: 20 * time.Millisecond,
		Transport: "rc", Controller: "dcqcn", Recovery: "gbn", Tuning: "fabric", Host: "nic", MTU: 1024, Window: verbs.MaxWindow,
		Senders: 4, Load: 0.7, Replicas: 3, Mode: "switch",
		Topology: "star", Leaves: 2, Spines: 4, Levels: 2, Rate: 40 * Gbps, Delay: time.Microsecond, Distance: 80,
		Fabric: "pfc", Routing: "ecmp", Buffer: 12e6, Marking: Marking{Chance: 0.01}, Reroute: time.Millisecond,
	}
	s.adjust(&c)
	return c
}

// Uses reports whether a flag can matter to the scenario.
func (s *Scenario) Uses(flag string) bool {
	switch flag {
	case "workload", "load":
		return s.Defaults().Workload != nil
	case "mode", "replicas":
		return s.Name == "replicate"
	case "senders":
		return s.Name != "replicate" && s.Name != "workload"
	}
	return true
}

// startIncast has the first hosts send to the last.
func (w *world) startIncast() {
	w.watch(w.last())
	for from := range w.cfg.Senders {
		w.startFlow(fabric.Address(from), w.last(), endless)
	}
}

// startPairs has each of the first hosts send to its own among the last.
func (w *world) startPairs() {
	for from := range fabric.Address(w.cfg.Senders) {
		w.startFlow(from, w.last()-from, endless)
	}
}

const (
	// Unless its duration is given, a workload lasts until it has offered one of these.
	defaultMessages = 50_000
	defaultPackets  = 1_000_000
)

// offer starts messages at random times, so that they and their headers take the
// configured share of so many hosts' links.
func (w *world) offer(links int, pair func() (from, to int)) {
	c := w.cfg
	packets := c.Workload.meanPackets(c.MTU)
	bytes := c.Workload.Mean() + packets*(simhost.HeaderSize+fabric.Overhead)
	gap := bytes / (c.Load * float64(links) * float64(c.Rate)) * float64(time.Second)
	if c.Duration == 0 {
		c.Duration = time.Duration(min(gap*min(defaultMessages, defaultPackets/packets), float64(maxDuration)))
		c.Duration = max(c.Duration.Round(10*time.Microsecond), 10*time.Microsecond)
	}
	var elapsed float64 // nanoseconds, since gaps may be fractions of one
	var schedule func()
	arrive := fabric.Func(func() {
		from, to := pair()
		size := c.Workload.draw(w.random)
		w.offered += uint64((size-1)/int64(c.MTU) + 1)
		w.startFlow(fabric.Address(from), fabric.Address(to), size)
		schedule()
	})
	schedule = func() {
		elapsed += gap * w.random.ExpFloat64()
		if elapsed < float64(c.Duration) {
			w.net.At(w.began.Add(time.Duration(elapsed)), arrive)
		}
	}
	schedule()
}
