package sim

import (
	"maps"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// Choices lists the values of a flag of `verbatim sim` that takes a name, such as "topology" or "cc".
// It returns nil for any other.
func Choices(flag string) []string {
	return map[string][]string{
		"cc":          cc.Names(),
		"recovery":    recovery.Names(),
		"model":       {"packet", "flow"},
		"transport":   {"rc", "ud"},
		"tuning":      {"fabric", "none"},
		"host":        {"nic", "socket"},
		"mode":        {"switch", "multicast", "fanout"},
		"algorithm":   {"ring", "rabenseifner", "doubling", "switch", "rail", "rings"},
		"placement":   {"ordered", "random"},
		"topology":    slices.Sorted(maps.Keys(topologies)),
		"fabric":      slices.Sorted(maps.Keys(fabrics)),
		"routing":     slices.Sorted(maps.Keys(routings)),
		"queuing":     slices.Sorted(maps.Keys(queuings)),
		"traffic":     slices.Sorted(maps.Keys(patterns)),
		"class-lanes": {"separate", "shared"},
		"mtu":         {"256", "512", "1024", "2048", "4096"},
		"fault":       {"slow-host", "dead-host", "lossy-link", "collision", "pause-storm", "none"},
	}[flag]
}

// Uses reports whether a flag can matter to the scenario.
func (s *Scenario) Uses(flag string) bool {
	takes := func(s *Scenario) bool { return slices.Contains(strings.Fields(s.flags), flag) }
	return takes(s) || !slices.ContainsFunc(Scenarios, takes) && !slices.Contains(strings.Fields(s.ignores), flag)
}

// packetFlags mean nothing to the flow model.
var packetFlags = strings.Fields("cc recovery fabric transport loss ack-loss buffer port-buffer routing " +
	"ecn-min ecn-max ecn-chance fail-at reroute host tuning lanes queuing speedup class-lanes threshold")

// Lacks returns the setting without which a flag changes nothing, or "" if c has it.
func (c Config) Lacks(flag string) string {
	whole, _, err := c.complete()
	if err != nil {
		return ""
	}
	is := func(flags ...string) bool { return slices.Contains(flags, flag) }
	switch topology := whole.Topology; {
	case c.Model == "flow" && is(packetFlags...):
		return "--model packet"
	case c.Wiring != nil && (is("rate", "trunk-rate", "delay") || is("hosts") && c.Algorithm == ""):
		return "a --topology that is not from a file"
	case is("leaves", "spines") && topology != "leaf-spine":
		return "--topology leaf-spine"
	case is("levels") && topology != "bcube":
		return "--topology bcube"
	case is("distance") && topology != "dumbbell":
		return "--topology dumbbell"
	case is("gpus", "inside-rate") && !whole.hasRails():
		return "--topology rail-only or astral"
	case is("trunk-rate") && (topology == "star" || topology == "bcube"):
		return "a --topology with links between switches, such as leaf-spine"
	case is("reroute") && c.FailAt == 0:
		return "--fail-at"
	case is("drain") && c.Stopped == 0:
		return "--stopped"
	case is("workload") && c.Load == 0:
		return "--load"
	case is("transport") && c.Scenario == "replicate" && c.Mode != "fanout":
		return "--mode fanout"
	case is("lanes", "queuing", "speedup") && !whole.hasLanes():
		return "--fabric credit"
	case is("class-lanes") && (whole.Queuing != "h3lq" || whole.Weights == nil):
		return "--queuing h3lq and --weights"
	case is("threshold") && whole.Routing != "dfar":
		return "--routing dfar"
	case is("shape") && !whole.isHPC():
		return "--topology dragonfly, slim-fly, torus or kns"
	case is("dimensions") && !whole.isGrid():
		return "--topology torus or kns"
	case (is("dimensions") || is("hosts") && whole.Algorithm == "") && whole.isHPC() && whole.Shape != nil:
		return "a topology that has no --shape"
	case is("hot-share") && whole.Pattern != "hotspot":
		return "--traffic hotspot"
	case is("shift") && whole.Pattern != "shift":
		return "--traffic shift"
	}
	return ""
}
