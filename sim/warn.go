package sim

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A run is too short if its second half has fewer packets of each long flow, or it has fewer messages.
const enoughPackets, enoughMessages = 50, 100

// meanTolerance allows for the rounding of the mean that a file states.
const meanTolerance = 0.05

// warnings says where r may not mean what it seems to.
func (w *world) warnings(r *Result) (warnings []string) {
	c := w.cfg
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }

	unit, flows := float64(c.MTU), float64(len(r.Trace.Flows))
	if c.Scenario == "replicate" {
		flows = 1 // goodput is one replica's
		if c.Mode != "fanout" {
			unit = simhost.WriteSize
		}
	}
	switch landed := (cc.Rate(r.Goodput) * Gbps).BytesIn(c.Duration / 2); {
	case r.Deadlocked, c.openEnded(), c.Stopped > 0:
	case c.Workload != nil && r.Messages < enoughMessages:
		warn("only %d messages were offered; lengthen --duration", r.Messages)
	case c.Model == "packet" && float64(landed) < enoughPackets*unit*flows:
		warn("too little arrived to measure goodput; lengthen --duration")
	}
	if sizes := c.Workload; sizes != nil && sizes.statedMean > 0 && math.Abs(sizes.Mean()/sizes.statedMean-1) > meanTolerance {
		warn("the first number in %s says that its mean is %.0f B, and its rows give %.0f B; check the rows and their unit",
			sizes.Name, sizes.statedMean, sizes.Mean())
	}
	if c.Wiring != nil {
		warnings = append(warnings, c.Wiring.warnings...)
	}
	if c.Traffic != nil {
		warnings = append(warnings, c.Traffic.warnings...)
		if left := len(c.Traffic.flows) - r.Messages; left > 0 {
			warn("%d flows of %s never started", left, c.Traffic.Name)
		}
	} else if w.upcoming != nil && w.job == nil {
		warn("some senders never started; lengthen --duration, or shorten --stagger")
	}
	if c.Model == "flow" {
		warn("the flow model is an approximation: flows share links fairly, with no controller, queue, pause or loss")
		return warnings
	}
	if ran := time.Duration(r.Duration * float64(time.Millisecond)); c.FailAt > 0 && c.FailAt >= ran {
		warn("--fail-at is not within the run's %v", ran)
	}
	if fabrics[c.Fabric].Lossless && r.Drops > 0 && c.Loss == 0 && c.FailAt == 0 && c.Fault == "" && (c.Wiring == nil || !c.Wiring.loses()) &&
		!slices.ContainsFunc(w.classes, func(k *class) bool { return k.plan.Params()["speculative_tclass"] != "" }) {
		warn("%s dropped packets, since the buffer is too small for its headroom", c.Fabric)
	}
	for _, k := range w.classes {
		if c.Topology != "star" && c.Topology != "dumbbell" && k.plan.KeepsToOnePath {
			warn("%s kept to one path, as it must with %s; choose --recovery irn or dcp", k.controller, k.recovery)
		}
	}
	return warnings
}
