package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	maxHosts    = 1 << 18
	maxDuration = time.Minute
	// maxFlows bounds those that are open at once, and maxMessages those whose times a run keeps.
	maxFlows, maxMessages = 1 << 21, 1 << 25
	// Each server of a BCube has a route to every other.
	maxServers = 1 << 12
)

// Check reports what is wrong with c, without running it. A few limits depend on the fabric that is
// built, and only [Run] finds those.
func (c Config) Check() error {
	whole, s, err := c.complete()
	if err != nil {
		return err
	}
	return whole.check(s)
}

func (c *Config) check(s *Scenario) error {
	if err := cmp.Or(c.checkRanges(), c.checkFields(s)); err != nil {
		return err
	}
	if s.check != nil {
		if err := s.check(c); err != nil {
			return err
		}
	}
	if err := cmp.Or(c.checkFabric(s), c.checkCluster(s), c.checkRouting(s), c.checkLanes()); err != nil {
		return err
	}
	switch {
	case c.Duration < 10*time.Microsecond && (c.Duration > 0 || c.Workload == nil && !c.openEnded()):
		return errors.New("--duration must be at least 10us")
	case c.Model == "flow" && s.needsPackets:
		return fmt.Errorf("the scenario %s is about queues or loss, which --model flow leaves out; choose --model packet", s.Name)
	}
	_, err := c.classes(s, 10*time.Microsecond)
	return err
}

func (c *Config) checkRanges() error {
	errs := []error{
		oneOf("model", c.Model),
		oneOf("transport", c.Transport),
		oneOf("tuning", c.Tuning),
		oneOf("host", c.Host),
		oneOf("mode", c.Mode),
		oneOf("fabric", c.Fabric),
		oneOf("routing", c.Routing),
		oneOf("mtu", fmt.Sprint(c.MTU)),
		within("threads", c.Threads, 0, 4096),
		within("senders", c.Senders, 1, 4096),
		within("receivers", c.Receivers, 1, 4096),
		within("replicas", c.Replicas, 1, 256),
		within("hosts", c.Hosts, 0, maxHosts),
		within("leaves", c.Leaves, 1, 256),
		within("spines", c.Spines, 1, 256),
		within("levels", c.Levels, 1, 4),
		within("gpus", c.GPUs, 1, 72),
		within("priorities", c.Priorities, 1, fabric.MaxPriorities),
		within("stopped", c.Stopped, 0, c.Priorities),
		within("drain", c.Drain, 0, 1),
		within("size", c.Size, 0, maxMessage),
		within("loss", c.Loss, 0, 0.9),
		within("ack-loss", c.AckLoss, 0, 0.9),
		within("slow-link", c.SlowLink, 0.001, 1),
		within("ecn-chance", c.Marking.Chance, 0, 1),
		within("distance", c.Distance, 0, 2000),
		within("rate, in Gb/s,", c.Rate/Gbps, 0.01, 10000),
		within("window", c.Window, cc.Bytes(c.MTU), simhost.MaxSpan*4096),
		within("delay", c.Delay, 0, 10*time.Millisecond),
		within("duration", c.Duration, 0, maxDuration),
		within("stagger", c.Stagger, 0, time.Second),
		within("fail-at", c.FailAt, 0, maxDuration),
		within("reroute", c.Reroute, 0, maxDuration),
		c.checkLaneRanges(),
	}
	if c.Wiring == nil {
		errs = append(errs, oneOf("topology", c.Topology))
	}
	if c.Load != 0 || c.Algorithm == "" {
		errs = append(errs, within("load", c.Load, 0.001, max(2, float64(len(c.Weights)))))
	}
	if c.TrunkRate != 0 {
		errs = append(errs, within("trunk-rate, in Gb/s,", c.TrunkRate/Gbps, 0.001, 10000))
	}
	if c.InsideRate != 4*c.Rate {
		errs = append(errs, within("inside-rate, in Gb/s,", c.InsideRate/Gbps, 0.01, 40000))
	}
	if c.Drain != 0 {
		errs = append(errs, within("drain, unless it is 0,", c.Drain, 0.001, 1))
	}
	for _, n := range c.Flows {
		errs = append(errs, within("flows", n, 1, 10000))
	}
	for _, weight := range c.Weights {
		errs = append(errs, within("weights", weight, 0.001, 1e6))
	}
	return errors.Join(errs...)
}

// checkFields refuses those that would turn the scenario into another. The command's flags cannot set them.
func (c *Config) checkFields(s *Scenario) error {
	stray := ""
	switch {
	case c.Workload == nil && s.Uses("workload"):
		return fmt.Errorf("the scenario %s needs a Workload; see LoadWorkload", s.Name)
	case c.Workload != nil && !s.Uses("workload"):
		stray = "Workload"
	case c.Size != 0 && !s.Uses("size"):
		stray = "Size"
	case c.Weights != nil && !s.Uses("weights"):
		stray = "Weights"
	case c.Algorithm != "" && !s.Uses("algorithm"):
		stray = "Algorithm"
	case c.Traffic != nil && s.Name != "replay":
		stray = "Traffic"
	default:
		return nil
	}
	return fmt.Errorf("%s means nothing in the scenario %s; leave it as Defaults has it", stray, s.Name)
}

func (c *Config) checkFabric(s *Scenario) error {
	hosts := max(c.Hosts, s.hosts(c))
	switch marking := c.marking(); {
	case min(c.Buffer, c.PortBuffer) < 0, c.Buffer > 0 && c.Buffer < 4*c.frame(), c.PortBuffer > 0 && c.PortBuffer < 4*c.frame():
		return fmt.Errorf("--buffer and --port-buffer must hold four packets, %d bytes", 4*c.frame())
	case marking.Min < 0 || marking.Min > marking.Max:
		return fmt.Errorf("--ecn-min, %d, must be from 0 to --ecn-max, %d", marking.Min, marking.Max)
	case c.Wiring != nil && s.hosts(c) > len(c.Wiring.nodes):
		return fmt.Errorf("the scenario needs %d hosts, and %s has %d", s.hosts(c), c.Wiring.Name, len(c.Wiring.nodes))
	case c.Topology == "bcube" && hosts > maxServers:
		return fmt.Errorf("a BCube can have %d servers; lower --hosts or --senders", maxServers)
	case (c.FailAt > 0 || c.SlowLink < 1) && (c.Topology == "star" || c.Wiring != nil && !c.Wiring.hasTrunks()):
		return errors.New("--fail-at and --slow-link are for a link between switches, and a star has none; choose another --topology")
	}
	return nil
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
