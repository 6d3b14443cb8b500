package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"
)

// The workloads for latency, for call rate and for throughput.
var (
	latency  = Workload{Size: 64, Callers: 1}
	callRate = Workload{Size: 64, Callers: 64}
	bulk     = Workload{Size: 1 << 20, Callers: 4}
)

// Standard are the workloads that the goals need.
var Standard = []Workload{
	latency, callRate, bulk, latency.borrowed(), bulk.borrowed(),
	latency.beside(Stream), latency.beside(Download), latency.beside(Sleepers),
}

// compared are the systems, in the order of the table.
var compared = []string{"rc", "ud", "tcp", baseline, netRPC, ucx, floor}

func (w Workload) borrowed() Workload {
	w.Borrow = true
	return w
}

func (w Workload) beside(load Beside) Workload {
	w.Beside = load
	return w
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
			if one.Transport == ucx && c.NoUCX != nil {
				continue
			}
			starting(round+1, one)
			// No system inherits the heap of the last. A pool takes two collections to empty.
			runtime.GC()
			debug.FreeOSMemory()
			switch result, err := Run(ctx, one); {
			case err == nil:
				results[i] = append(results[i], result)
			case one.Transport == ucx && ctx.Err() == nil:
				c.NoUCX = err
			default:
				return c, fmt.Errorf("%s: %w", one.Transport, err)
			}
		}
	}
	for i, one := range plan {
		if one.Transport != ucx || c.NoUCX == nil {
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
			case cfg.TLS && !ours(transport) && transport != baseline:
			case cfg.Connections > 1 && (transport == floor || transport == ucx):
			case transport == floor && w.Callers > 1 && w.Size < floorPacket: // a datagram a call is no floor for systems that batch
			case !slices.Contains(plan, one):
				plan = append(plan, one)
			}
		}
	}
	return plan
}
