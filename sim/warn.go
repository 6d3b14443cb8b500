package sim

import (
	"fmt"
	"math"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A run is too short with fewer chunks of each long flow, or fewer messages.
const enoughChunks, enoughMessages = 10, 100

// meanTolerance allows for the rounding of the mean that a file states.
const meanTolerance = 0.05

// warnings says where r may not mean what it seems to.
func (w *world) warnings(r *Result) (warnings []string) {
	c := w.cfg
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }

	chunk, flows := float64(endlessChunk), float64(len(r.Flows))
	if c.Scenario == "replicate" {
		flows = 1 // goodput is one replica's
		if c.Mode != "fanout" {
			chunk = simhost.WriteSize
		}
	}
	switch landed := (cc.Rate(r.Goodput) * Gbps).BytesIn(c.Duration / 2); {
	case r.Deadlocked:
	case c.Workload != nil && r.Messages < enoughMessages:
		warn("only %d messages were offered; lengthen --duration", r.Messages)
	case float64(landed) < enoughChunks*chunk*flows:
		warn("too little arrived to measure goodput, which counts in chunks of %g KiB; lengthen --duration", chunk/1024)
	}
	if sizes := c.Workload; sizes != nil && sizes.statedMean > 0 && math.Abs(sizes.Mean()/sizes.statedMean-1) > meanTolerance {
		warn("the first number in %s says that its mean is %.0f B, and its rows give %.0f B; check the rows and their unit",
			sizes.Name, sizes.statedMean, sizes.Mean())
	}
	if c.FailAt >= c.Duration {
		warn("--fail-at is not within the run's %v", c.Duration)
	}
	if c.Fabric != "lossy" && c.Fabric != "trim" && r.Drops > 0 && c.Loss == 0 && c.FailAt == 0 {
		warn("%s dropped packets, since the buffer is too small for its headroom", c.Fabric)
	}
	if c.Topology != "star" && c.Topology != "dumbbell" && w.plan.KeepsToOnePath {
		warn("%s kept to one path, as it must with %s; choose --recovery irn or dcp", c.Controller, c.Recovery)
	}
	return warnings
}
