package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// usualWidth is how many lanes a queuing scheme has in each network, unless Lanes says or they do not fit.
const usualWidth = 4

// A queuing is a value of Config.Queuing.
type queuing struct {
	// lane is nil if each network has one.
	lane fabric.Queuing
	// topology is the one that it is for, if any.
	topology string
	// classes says that it serves those of Config.Weights apart.
	classes bool
}

var queuings = map[string]queuing{
	"single":   {},
	"dbbm":     {lane: fabric.DBBM},
	"bbq":      {lane: fabric.BBQ},
	"h2lq":     {lane: fabric.Hierarchical, topology: "dragonfly"},
	"h3lq":     {lane: fabric.Hierarchical, topology: "dragonfly", classes: true},
	"slim-fly": {lane: fabric.BySwitch, topology: "slim-fly"},
	"chads":    {lane: fabric.BBQ, classes: true},
}

// wantsCredit reports whether the settings call for that fabric in the place of the scenario's.
func (c *Config) wantsCredit(usual string) bool {
	return c.Lanes > 0 || c.Queuing != "" || c.isHPC() && fabrics[usual].Lossless
}

func (c *Config) hasLanes() bool { return c.Fabric == "credit" && c.Model == "packet" }

// usedNetworks adds D3R's third, if there is a lane for it.
func (c *Config) usedNetworks(lanes int) int {
	if c.Routing == "d3r" && lanes > 2 {
		return 3
	}
	return c.networks()
}

// queuing has BBQ use the lanes that the routing leaves, unless a scheme is named.
func (c *Config) queuing() string {
	if c.Queuing == "" && c.Lanes > c.usedNetworks(c.Lanes) {
		return "bbq"
	}
	return cmp.Or(c.Queuing, "single")
}

func (c *Config) sharesLanes() bool { return c.Queuing == "h3lq" && c.ClassLanes == "shared" }

// laneClasses is the number of service classes with lanes of their own.
func (c *Config) laneClasses() int {
	if !queuings[c.Queuing].classes || c.sharesLanes() {
		return 1
	}
	return max(len(c.Weights), 1)
}

// lanes divides those of a class evenly among the networks. But H2LQ has only one in its second.
func (c *Config) lanes() fabric.Lanes {
	q, count := queuings[c.queuing()], c.Lanes/c.laneClasses()
	networks := c.usedNetworks(count)
	switch {
	case q.lane == nil:
		count = min(cmp.Or(count, networks), networks)
	case count == 0 && c.Queuing == "h2lq":
		count = usualWidth + 1
	case count == 0:
		count = networks * min(usualWidth, fabric.MaxLanes/c.laneClasses()/networks)
	}
	l := fabric.Lanes{Networks: make([]int, min(networks, count)), Queuing: q.lane, Shared: c.sharesLanes(), Speedup: c.Speedup}
	for i := range count {
		l.Networks[i%networks]++
	}
	if c.Queuing == "h2lq" && count > 1 {
		l.Networks = []int{count - 1, 1}
	}
	for _, weight := range c.Weights {
		if q.classes {
			l.Weights = append(l.Weights, weight/slices.Min(c.Weights))
		}
	}
	return l
}

// equipLanes completes the description of the switches. bdp is that of the longest link.
func (c *Config) equipLanes(cfg *fabric.Config, bdp cc.Bytes) {
	r := routings[c.Routing]
	cfg.Routing = r.pick
	if c.Fabric == "ndp" && r.hashes {
		cfg.Routing = fabric.BySender
	}
	if r.router != nil {
		cfg.Router = r.router(c)
	}
	if !c.hasLanes() {
		return
	}
	cfg.Lanes = c.lanes()
	if c.Buffer == 0 && c.PortBuffer == 0 {
		cfg.PortBuffer = cc.Bytes(cfg.Lanes.Count()) * fabric.CreditLoop(bdp, cfg.Frame)
	}
}

func (c *Config) checkLaneRanges() error {
	errs := []error{
		oneOf("class-lanes", c.ClassLanes),
		within("speedup", c.Speedup, 1, 64),
		within("dimensions", c.Dimensions, 1, maxDimensions),
		within("failed-links", c.FailedLinks, 0, 0.5),
	}
	if c.Lanes < 0 || c.Lanes > fabric.MaxLanes {
		errs = append(errs, fmt.Errorf("--lanes must be from 1 to %d, which is all that InfiniBand has for data, not %d", fabric.MaxLanes, c.Lanes))
	}
	if c.Queuing != "" {
		errs = append(errs, oneOf("queuing", c.Queuing))
	}
	if math.IsNaN(c.Threshold) {
		errs = append(errs, errors.New("--threshold must be a number of packets, inf or learned"))
	}
	return errors.Join(errs...)
}

// blocks reports whether a full lane stops all that is behind it. PortFC has queues of its own for each hop.
func (c *Config) blocks() bool { return fabrics[c.Fabric].Lossless && c.Fabric != "portfc" }

// mergesNetworks reports whether the fabric has too few lanes for the routing.
func (c *Config) mergesNetworks() bool {
	if c.hasLanes() {
		return c.Lanes > 0 && c.Lanes < c.laneClasses()*c.networks()
	}
	return c.Model == "packet" && c.blocks() && c.networks() > 1
}

func (c *Config) checkLanes() error {
	q, networks, classes := queuings[c.Queuing], c.networks(), c.laneClasses()
	const anyway = "or add --allow-deadlock to watch it deadlock"
	switch {
	case c.Model == "flow":
	case !c.hasLanes():
		if c.mergesNetworks() && !c.AllowDeadlock {
			return fmt.Errorf("--routing %s needs %d lanes on a %s, and %s has one; choose --fabric credit, %s", c.Routing, networks, c.Topology, c.Fabric, anyway)
		}
	case q.topology != "" && !c.isOneOf(q.topology):
		return fmt.Errorf("--queuing %s is not for a %s; choose --topology %s", c.Queuing, c.Topology, q.topology)
	case c.Queuing == "h2lq" && routings[c.Routing].pick == nil:
		return fmt.Errorf("--queuing h2lq has the two networks of minimal routes, and not those of %s; choose --routing minimal, or --queuing h3lq", c.Routing)
	case q.classes && len(c.Weights) > fabric.MaxLanes, classes*networks > fabric.MaxLanes:
		return fmt.Errorf("%d classes in %d networks are too many for a link's %d lanes; give fewer --weights", len(c.Weights), networks, fabric.MaxLanes)
	case c.Lanes == 0:
	case c.Lanes < classes:
		return fmt.Errorf("--queuing %s gives each of %d classes its own lanes; choose --lanes %d or more", c.Queuing, classes, classes*networks)
	case c.mergesNetworks() && !c.AllowDeadlock:
		return fmt.Errorf("--routing %s on a %s needs %d virtual networks against deadlock; choose --lanes %d or more, %s",
			c.Routing, c.Topology, networks, classes*networks, anyway)
	}
	return nil
}

// checkLaneSize needs the network, since a shared buffer is divided among the ports that a switch has.
func (c *Config) checkLaneSize(n *fabric.Network) error {
	if c.hasLanes() && n.SmallestLane() < c.frame() {
		lanes := c.lanes()
		return fmt.Errorf("a lane would hold %d bytes, less than a packet; choose --port-buffer %d or more, or fewer --lanes",
			n.SmallestLane(), cc.Bytes(lanes.Count())*c.frame())
	}
	return nil
}

// describeLanes adds what a credit fabric was run with, and warns of lanes that are too few or too small.
func (w *world) describeLanes(r *Result) {
	c := w.cfg
	if c.mergesNetworks() && !r.Deadlocked {
		r.Warnings = append(r.Warnings, "these routes can deadlock, though this run did not; a hotspot or a smaller --port-buffer makes it likely")
	}
	if !c.hasLanes() {
		return
	}
	lanes := c.lanes()
	r.Routing, r.Queuing, r.Lanes = c.Routing, c.queuing(), lanes.Count()
	var bdp cc.Bytes
	for _, p := range w.net.Ports() {
		bdp = max(bdp, p.Link().BDP())
	}
	if loop := fabric.CreditLoop(bdp, c.frame()); w.net.SmallestLane() < loop {
		r.Warnings = append(r.Warnings, fmt.Sprintf("a lane holds less than its credits' round trip, so one alone cannot fill its link; "+
			"that takes --port-buffer %d", cc.Bytes(r.Lanes)*loop))
	}
}
