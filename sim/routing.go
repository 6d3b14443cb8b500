package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A routing is a value of Config.Routing. It picks among minimal routes, or has a router.
type routing struct {
	pick   fabric.Routing
	router func(*Config) fabric.Router
	// networks has the topologies that it is for, and the virtual networks that keep it from deadlock
	// on each. If it is nil, any topology will do.
	networks map[string]int
	// reorders says that its packets need a recovery scheme that takes them in any order.
	reorders bool
	// hashes says that it keeps each source port to one route.
	hashes bool
}

var (
	minimalNetworks = map[string]int{"dragonfly": 2, "slim-fly": 2, "torus": 2}
	detourNetworks  = map[string]int{"dragonfly": 3, "slim-fly": 4}
	orderNetworks   = map[string]int{"kns": 2, "torus": 4}
	treeNetworks    = map[string]int{"fat-tree": 1, "leaf-spine": 1}

	routings = map[string]routing{
		"ecmp": {pick: fabric.ECMP, hashes: true}, "minimal": {pick: fabric.ECMP, hashes: true},
		"spray": {pick: fabric.Spray}, "adaptive": {pick: fabric.Adaptive},

		"valiant": {router: always(fabric.Valiant), networks: detourNetworks, reorders: true},
		"ugal":    {router: always(fabric.UGAL), networks: detourNetworks, reorders: true},
		"d3r":     {router: always(fabric.D3R), networks: map[string]int{"dragonfly": 2}},
		"sasha":   {router: always(fabric.SASHA), networks: orderNetworks, reorders: true},
		"osha":    {router: always(fabric.OSHA), networks: orderNetworks, reorders: true},
		"dmodk":   {router: always(fabric.DModK), networks: treeNetworks},
		"dfar":    {router: func(c *Config) fabric.Router { return fabric.DFAR(c.Threshold) }, networks: treeNetworks, reorders: true},
		"updown":  {router: (*Config).upDown},
	}
)

func always(r fabric.Router) func(*Config) fabric.Router {
	return func(*Config) fabric.Router { return r }
}

// maxUpDown bounds the hosts that its tables are made for.
const maxUpDown = 1 << 12

// upDown takes all the top switches of a tree for roots, which allows every minimal route.
func (c *Config) upDown() fabric.Router {
	if c.isTree() {
		return fabric.DModK
	}
	return fabric.UpDown
}

// networks is how many virtual networks keep the routing from deadlock.
func (c *Config) networks() int {
	r := routings[c.Routing]
	if r.pick != nil && c.isHPC() {
		return max(minimalNetworks[c.Topology], 1)
	}
	return max(r.networks[c.Topology], 1)
}

func (c *Config) checkRouting(s *Scenario) error {
	r := routings[c.Routing]
	suited := slices.Sorted(maps.Keys(r.networks))
	hosts, _ := c.measure(c.Shape)
	switch {
	case suited != nil && !c.isOneOf(suited...):
		return fmt.Errorf("--routing %s is not for a %s; choose --topology %s", c.Routing, c.Topology, strings.Join(suited, " or "))
	case r.router != nil && c.Fabric == "portfc":
		return fmt.Errorf("portfc must know a packet's hops in advance, which --routing %s does not tell; choose --fabric credit", c.Routing)
	case c.Routing == "updown" && !c.isTree() && max(c.Hosts, s.hosts(c), int(hosts)) > maxUpDown:
		return fmt.Errorf("--routing updown has tables for %d hosts; lower --hosts, or choose another", maxUpDown)
	}
	return nil
}
