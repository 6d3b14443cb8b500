// Package sim runs the product's own engines on a simulated fabric: the soft
// device, the ud transport, the feeds of group calls and their switch, and any
// registered controller and recovery scheme. It models none of them itself.
//
// A run has one goroutine and reads no clock, and all its randomness comes from
// its seed.
package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// Config describes a run. Start from a scenario's Defaults. Errors name the fields
// by their flags in `verbatim sim`.
type Config struct {
	Scenario string
	Seed     uint64
	// Duration is how long traffic is offered. For a workload, 0 derives it.
	Duration time.Duration

	Transport, Controller, Recovery string
	// Tuning is "fabric" to set the controller's parameters from the fabric's rate and
	// round trip, or "none". Params override either.
	Tuning string
	Params cc.Params
	// Host is "nic" for the timing of hardware, or "socket" for the soft device's own.
	Host   string
	MTU    int
	Window cc.Bytes

	Senders  int
	Workload *Workload
	Load     float64
	Replicas int
	// Mode is how replicas are reached: "switch", "multicast" or "fanout".
	Mode string

	Topology string
	// Hosts is the least number; a scenario or a topology may need more.
	Hosts, Leaves, Spines, Levels int
	// Rate is that of the hosts' links. Those between switches have TrunkRate, or if
	// that is 0, the scenario's multiple of Rate.
	Rate, TrunkRate cc.Rate
	Delay           time.Duration
	// Distance is the length of a dumbbell's link, in kilometres.
	Distance float64

	Fabric, Routing string
	// Buffer and PortBuffer are as in fabric.Config. If both are 0, each input has one
	// BDP of the longest link.
	Buffer, PortBuffer cc.Bytes
	Marking            Marking
	Loss               float64
	// FailAt, unless it is 0, is when the busiest trunk fails. Routes avoid it after Reroute.
	FailAt, Reroute time.Duration
}

// Gbps is a gigabit a second.
const Gbps cc.Rate = 1e9 / 8

const (
	maxHosts    = 1 << 14
	maxDuration = time.Minute
	// Each server of a BCube has a route to every other.
	maxServers = 1 << 12
)

var (
	fabrics = map[string]fabric.Mode{
		"pfc": fabric.PFC, "lossy": fabric.Lossy, "trim": fabric.Trim, "bifrost": fabric.Bifrost, "portfc": fabric.PortFC,
	}
	routings = map[string]fabric.Routing{"ecmp": fabric.ECMP, "spray": fabric.Spray, "adaptive": fabric.Adaptive}
)

// Choices lists the values of a flag that takes one of a few.
func Choices(flag string) []string {
	return map[string][]string{
		"cc":        cc.Names(),
		"recovery":  recovery.Names(),
		"transport": {"rc", "ud"},
		"tuning":    {"fabric", "none"},
		"host":      {"nic", "socket"},
		"mode":      {"switch", "multicast", "fanout"},
		"topology":  {"star", "leaf-spine", "fat-tree", "bcube", "dumbbell"},
		"fabric":    slices.Sorted(maps.Keys(fabrics)),
		"routing":   slices.Sorted(maps.Keys(routings)),
		"mtu":       {"256", "512", "1024", "2048", "4096"},
	}[flag]
}

// Check reports what is wrong with c, without running it.
func (c *Config) Check() error {
	scenario, err := LookupScenario(c.Scenario)
	if err != nil {
		return err
	}
	err = errors.Join(
		oneOf("transport", c.Transport),
		oneOf("tuning", c.Tuning),
		oneOf("host", c.Host),
		oneOf("mode", c.Mode),
		oneOf("topology", c.Topology),
		oneOf("fabric", c.Fabric),
		oneOf("routing", c.Routing),
		oneOf("mtu", fmt.Sprint(c.MTU)),
		within("senders", c.Senders, 1, maxHosts/4),
		within("replicas", c.Replicas, 1, 256),
		within("hosts", c.Hosts, 0, maxHosts),
		within("leaves", c.Leaves, 1, 256),
		within("spines", c.Spines, 1, 256),
		within("levels", c.Levels, 1, 4),
		within("load", c.Load, 0.001, 2),
		within("loss", c.Loss, 0, 0.9),
		within("ecn-chance", c.Marking.Chance, 0, 1),
		within("distance", c.Distance, 0, 2000),
		within("rate, in Gb/s,", c.Rate/Gbps, 0.01, 10000),
		within("window", c.Window, cc.Bytes(c.MTU), simhost.MaxSpan*4096),
		within("delay", c.Delay, 0, 10*time.Millisecond),
		within("duration", c.Duration, 0, maxDuration),
		within("fail-at", c.FailAt, 0, maxDuration),
		within("reroute", c.Reroute, 0, maxDuration),
	)
	if err != nil {
		return err
	}
	switch marking := c.marking(); {
	case c.TrunkRate != 0 && !(c.TrunkRate >= Gbps/1000 && c.TrunkRate <= 10000*Gbps):
		return within("trunk-rate, in Gb/s,", c.TrunkRate/Gbps, 0.001, 10000)
	case c.Duration < 10*time.Microsecond && (c.Duration > 0 || c.Workload == nil):
		return errors.New("--duration must be at least 10us")
	case min(c.Buffer, c.PortBuffer) < 0, c.Buffer > 0 && c.Buffer < 4*c.frame(), c.PortBuffer > 0 && c.PortBuffer < 4*c.frame():
		return fmt.Errorf("--buffer and --port-buffer must hold four packets, %d bytes", 4*c.frame())
	case marking.Min < 0 || marking.Min > marking.Max:
		return fmt.Errorf("--ecn-min, %d, must be from 0 to --ecn-max, %d", marking.Min, marking.Max)
	case c.Topology == "bcube" && max(c.Hosts, scenario.hosts(c)) > maxServers:
		return fmt.Errorf("a BCube can have %d servers; lower --hosts or --senders", maxServers)
	case c.FailAt > 0 && c.Topology == "star":
		return errors.New("--fail-at cuts a link between switches, and a star has none; choose another --topology")
	case c.Scenario == "replicate" && c.Mode == "switch" && c.Topology != "star":
		return errors.New("--mode switch puts the replicating engine in the one switch of a star; choose that --topology, or another mode")
	case c.Scenario == "replicate" && c.Mode == "switch" && c.Recovery != "gbn":
		return errors.New("the replicating switch has no other --recovery; choose gbn, or another --mode")
	case c.Scenario == "replicate" && c.Mode == "multicast" && c.Fabric == "portfc":
		return errors.New("portfc queues a packet for one output, and so cannot carry multicast; choose another --fabric or --mode")
	}
	_, err = c.plan(10 * time.Microsecond)
	return err
}

// Lacks returns the setting without which a flag changes nothing, or "" if c has it.
func (c *Config) Lacks(flag string) string {
	switch {
	case (flag == "leaves" || flag == "spines") && c.Topology != "leaf-spine":
		return "--topology leaf-spine"
	case flag == "levels" && c.Topology != "bcube":
		return "--topology bcube"
	case flag == "distance" && c.Topology != "dumbbell":
		return "--topology dumbbell"
	case flag == "trunk-rate" && (c.Topology == "star" || c.Topology == "bcube"):
		return "--topology leaf-spine, fat-tree or dumbbell"
	case flag == "reroute" && c.FailAt == 0:
		return "--fail-at"
	case flag == "transport" && c.Scenario == "replicate" && c.Mode != "fanout":
		return "--mode fanout"
	}
	return ""
}

func oneOf(flag, value string) error {
	choices := Choices(flag)
	if slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("--%s must be one of %s, not %q", flag, strings.Join(choices, ", "), value)
}

func within[T ~int | ~int64 | ~float64](flag string, value, least, most T) error {
	if least <= value && value <= most {
		return nil
	}
	return fmt.Errorf("--%s must be from %v to %v, not %v", flag, least, most, value)
}
