package sim

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

const (
	maxDimensions = 6
	// maxTrunkPorts bounds a topology of a given Shape.
	maxTrunkPorts = 1 << 22
	// maxAllToAll is the dragonfly that 1,024 hosts round up to.
	maxAllToAll = 1056
)

// shapes says what the numbers of a Shape are, in each topology of HPC clusters.
var shapes = map[string]string{
	"dragonfly": "the hosts of a switch, the switches of a group and the global links of a switch, such as 2:4:2",
	"slim-fly":  "an odd prime and the hosts of a switch, such as 5:4",
	"torus":     "up to 6 sides of 2 or more, such as 8:8:4",
	"kns":       "up to 6 sides of 2 or more, such as 8:8:4",
}

func (c *Config) isHPC() bool  { return c.Wiring == nil && shapes[c.Topology] != "" }
func (c *Config) isGrid() bool { return c.isOneOf("torus", "kns") }
func (c *Config) isTree() bool { return c.isOneOf("fat-tree", "leaf-spine") }

func (c *Config) isOneOf(topologies ...string) bool {
	return c.Wiring == nil && slices.Contains(topologies, c.Topology)
}

func (s shape) dragonfly() fabric.Topology {
	n := s.numbers(s.hosts)
	return fabric.Dragonfly(n[0], n[1], n[2], s.access, s.trunk)
}

func (s shape) slimFly() fabric.Topology {
	n := s.numbers(s.hosts)
	return fabric.SlimFly(n[0], n[1], s.access, s.trunk)
}

func (s shape) torus() fabric.Topology { return fabric.Torus(s.numbers(s.hosts), s.access, s.trunk) }
func (s shape) kns() fabric.Topology   { return fabric.KNS(s.numbers(s.hosts), s.access, s.trunk) }

// numbers returns the Shape, or else the smallest balanced one with so many hosts.
func (c *Config) numbers(hosts int) []int {
	if c.Shape != nil {
		return c.Shape
	}
	for i := 1; ; i++ {
		balanced := slices.Repeat([]int{i}, c.Dimensions)
		switch c.Topology {
		case "dragonfly":
			balanced = []int{i, 2 * i, i}
		case "slim-fly":
			balanced = []int{i, (fabric.SlimFlyDegree(i) + 1) / 2}
		}
		if has, _ := c.measure(balanced); has >= float64(hosts) {
			return balanced
		}
	}
}

// takeShape has a Shape stand for Hosts, unless those are the ranks of an allreduce.
func (c *Config) takeShape() {
	if hosts, _ := c.measure(c.Shape); c.isHPC() && c.Algorithm == "" && hosts > 0 && hosts <= maxHosts {
		c.Hosts = int(hosts)
	}
}

// measure returns the hosts and the ports between switches of a shape, or 0 if the topology has none such.
func (c *Config) measure(numbers []int) (hosts, ports float64) {
	if len(numbers) == 0 || slices.Min(numbers) < 1 {
		return 0, 0
	}
	at := func(i int) float64 { return float64(numbers[i]) }
	switch {
	case c.Topology == "dragonfly" && len(numbers) == 3:
		switches := at(1) * (at(1)*at(2) + 1)
		return switches * at(0), switches * (at(1) - 1 + at(2))
	case c.Topology == "slim-fly" && len(numbers) == 2 && numbers[0] > 2 && big.NewInt(int64(numbers[0])).ProbablyPrime(0):
		return 2 * at(0) * at(0) * at(1), 3 * math.Pow(at(0), 3)
	case c.isGrid() && len(numbers) <= maxDimensions && slices.Min(numbers) > 1:
		hosts = 1
		for i := range numbers {
			hosts *= at(i)
		}
		return hosts, hosts * float64(2*len(numbers))
	}
	return 0, 0
}

func (c *Config) checkCluster(s *Scenario) error {
	switch {
	case c.FailedLinks > 0 && !c.isTree():
		return errors.New("--failed-links is for trees, whose routes can avoid them; choose --topology fat-tree or leaf-spine")
	case c.FailAt > 0 && (c.isHPC() || c.Routing == "updown" && !c.isTree()):
		return fmt.Errorf("--routing %s cannot avoid a failed link in %s; drop --fail-at, or choose --topology fat-tree", c.Routing, c.Topology)
	case !c.isHPC():
		return nil
	}
	switch hosts, ports := c.measure(c.numbers(max(c.Hosts, s.hosts(c), 2))); {
	case c.Scenario == "all-to-all" && hosts > maxAllToAll:
		return fmt.Errorf("this %s has %.0f hosts, too many for a flow between each two; lower --hosts", c.Topology, hosts)
	case c.Shape == nil:
	case hosts == 0:
		return fmt.Errorf("the --shape of a %s is %s", c.Topology, shapes[c.Topology])
	case hosts > maxHosts || ports > maxTrunkPorts:
		return fmt.Errorf("a %s can have %d hosts and %d links between switches; choose a smaller --shape", c.Topology, maxHosts, maxTrunkPorts/2)
	case int(hosts) < s.hosts(c):
		return fmt.Errorf("the scenario needs %d hosts, and this --shape has %.0f; enlarge it, or lower --hosts or --senders", s.hosts(c), hosts)
	}
	return nil
}

func (c *Config) failLinks(n *fabric.Network) error {
	if c.FailedLinks > 0 && !n.FailAtRandom(c.FailedLinks, rand.New(rand.NewPCG(c.Seed, failureStream))) {
		return fmt.Errorf("--failed-links %v leaves hosts without a route between them; lower it, or raise --hosts", c.FailedLinks)
	}
	return nil
}
