package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// The workloads of the goals.
var (
	latency   = calls(64, 1)
	callRate  = calls(64, 64)
	medium    = calls(16<<10, 16)
	bulk      = calls(1<<20, 4)
	deadlines = callRate.with(func(w *Workload) { w.Deadline = true })
	async     = callRate.with(func(w *Workload) { w.Async = true })
	messages  = latency.with(func(w *Workload) { w.Stream = true })
	paced     = latency.with(func(w *Workload) { w.Rate = 1000 })
	reads     = calls(2<<20, 1).with(func(w *Workload) { w.Remote = Read })
	writes    = reads.with(func(w *Workload) { w.Remote = Write })
)

// StandardDuration is the time for each measurement of the standard workloads, in all
// rounds together, that keeps their comparison to about four minutes.
const StandardDuration = 1200 * time.Millisecond

// Standard returns the workloads that the goals need, with the plain ones first.
func Standard() []Workload {
	workloads := []Workload{latency, callRate, medium, bulk}
	for _, g := range goals {
		if !slices.Contains(workloads, g.workload) {
			workloads = append(workloads, g.workload)
		}
	}
	return workloads
}

// standardRuns keeps the standard comparison short. Beyond three plain workloads, it
// measures only what a goal needs.
func standardRuns(transport string, w Workload) bool {
	if w == latency || w == bulk || w == callRate && transport != ucxShm { // its messages one way would dwarf all calls in a plot
		return true
	}
	return slices.ContainsFunc(goals, func(g goal) bool {
		return g.workload == w && (g.peer == transport || g.targets[transport].met != nil)
	})
}

// compared are the systems, in the order of the table.
var compared = []string{"shm", "tcp", "rc", "ud", baseline, netRPC, ucxShm, ucx, tcpFloor, udpFloor}

func (w Workload) with(change func(*Workload)) Workload {
	change(&w)
	return w
}

func (w Workload) borrowed() Workload { return w.with(func(w *Workload) { w.Borrow = true }) }

// scattered is w in batches of small blocks.
func (w Workload) scattered() Workload {
	w.Size, w.Blocks = 16<<10, 256
	return w
}

func (w Workload) beside(load Beside) Workload { return w.with(func(w *Workload) { w.Beside = load }) }

// reversed has the payload in the reply.
func (w Workload) reversed() Workload {
	w.Size, w.ReplySize = w.ReplySize, w.Size
	return w
}

func protobufMessages(size int) Workload {
	return messages.with(func(w *Workload) { w.Size, w.Protobuf = size, true })
}

// A Comparison is the medians of some rounds.
type Comparison struct {
	Results []Result
	Rounds  int
	// NoUCX says why UCX is left out, if it is.
	NoUCX error
}

// Compare measures every system on each workload, with the rest of cfg where it
// applies. A machine's speed drifts, so it takes them in turn in several rounds,
// which share cfg.Duration. It calls starting before each measurement.
func Compare(ctx context.Context, cfg Config, workloads []Workload, rounds int, starting func(round int, cfg Config)) (Comparison, error) {
	c := Comparison{Rounds: rounds}
	if rounds < 1 || rounds > 100 {
		return c, errors.New("--rounds must be from 1 to 100")
	}
	cfg.Duration /= time.Duration(rounds)
	plan := planComparison(cfg, workloads)
	for _, one := range plan {
		if err := one.check(); err != nil {
			return c, err
		}
	}
	results := make([][]Result, len(plan))
	for round := range rounds {
		for i, one := range plan {
			if isUCX(one.Transport) && c.NoUCX != nil {
				continue
			}
			starting(round+1, one)
			// No system inherits the garbage of the last. A pool takes two collections to empty.
			runtime.GC()
			runtime.GC()
			switch result, err := Run(ctx, one); {
			case err == nil:
				results[i] = append(results[i], result)
			case isUCX(one.Transport) && ctx.Err() == nil:
				c.NoUCX = err
			default:
				return c, fmt.Errorf("%s, %s: %w", one.Transport, one.Describe(), err)
			}
		}
	}
	for i, one := range plan {
		if !isUCX(one.Transport) || c.NoUCX == nil {
			c.Results = append(c.Results, combine(results[i]))
		}
	}
	return c, nil
}

// planComparison lists the measurements of one round, each once.
func planComparison(cfg Config, workloads []Workload) (plan []Config) {
	for _, w := range workloads {
		w.Borrow = w.Borrow || cfg.Borrow
		for _, transport := range compared {
			one := cfg
			one.Transport, one.Workload = transport, w
			if !onDevice(transport) {
				one.Device, one.Controller, one.Recovery, one.Loss = "", "", "", 0
			}
			if !ours(transport) {
				one.Workload, one.Pollers = w.plain(), 0
			}
			switch {
			case one.checkSystem() != nil:
			case len(workloads) > 1 && !standardRuns(transport, w):
			case transport == "shm" && runtime.GOOS != "linux":
			case isFloor(transport) && w.Callers > 1 && w.Size < floorPacket: // a system call for each is no floor for systems that batch
			case !slices.Contains(plan, one):
				plan = append(plan, one)
			}
		}
	}
	return plan
}
