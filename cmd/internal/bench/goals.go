package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// A figure picks one number from a result.
type figure func(*Result) float64

func p50(r *Result) float64         { return r.P50Micros }
func bestP50(r *Result) float64     { return r.BestP50Micros }
func cpu(r *Result) float64         { return r.CPUMicrosPerCall }
func p99(r *Result) float64         { return r.P99Micros }
func rate(r *Result) float64        { return r.CallsPerSecond }
func throughput(r *Result) float64  { return r.GbitPerSecond }
func allocations(r *Result) float64 { return r.AllocsPerCall }

// A target is a bound on a goal's value.
type target struct {
	text string
	met  func(float64) bool
}

func atMost(x float64) target {
	return target{fmt.Sprint("≤ ", x), func(v float64) bool { return v <= x }}
}
func atLeast(x float64) target {
	return target{fmt.Sprint("≥ ", x), func(v float64) bool { return v >= x }}
}
func below(x float64) target {
	return target{fmt.Sprint("< ", x), func(v float64) bool { return v < x }}
}

// noAllocation allows for those of the measurement itself, which are spread over its calls.
var noAllocation = below(0.05)

// targets has a goal's target for each transport that has one.
type targets map[string]target

var goalTransports = []string{"shm", "tcp", "rc", "ud"}

func everywhere(t target) targets { return targets{"shm": t, "tcp": t, "rc": t, "ud": t} }

func onSoftDevice(t target) targets { return targets{"rc": t, "ud": t} }

func times(shm, tcp, device float64) targets {
	return targets{"shm": atLeast(shm), "tcp": atLeast(tcp), "rc": atLeast(device), "ud": atLeast(device)}
}

// A goal is a figure that Verbatim's transports should reach.
type goal struct {
	workload Workload
	text     string
	figure   figure
	// If there is a peer, the figure is divided by the peer's.
	peer    string
	targets targets
}

// unscattered as a peer is the same transport, with blocks of 2 MiB.
const unscattered = "unscattered"

func remoteGoals(w Workload) []goal {
	return []goal{
		{w, "rate over ucx-shm's", rate, ucxShm, targets{"shm": atLeast(0.8)}},
		{w, "rate over a raw socket's", rate, tcpFloor, targets{"tcp": atLeast(0.9)}},
		{w, "rate over the UDP floor's", rate, udpFloor, targets{"rc": atLeast(0.8)}},
		{w.scattered(), "Gb/s over that of 2 MiB", throughput, unscattered, targets{"shm": atLeast(0.7), "tcp": atLeast(0.7), "rc": atLeast(0.7)}},
		{w, "allocations a call", allocations, "", targets{"shm": noAllocation, "tcp": noAllocation, "rc": noAllocation}},
	}
}

func faster(w Workload, t targets) goal { return goal{w, "rate over grpc-go's", rate, baseline, t} }

func allocates(w Workload, t target) goal {
	return goal{w, "allocations a call", allocations, "", everywhere(t)}
}

func prompt(load Beside) goal {
	return goal{latency.beside(load), "p99 µs", p99, "", everywhere(below(1000))}
}

var goals = slices.Concat(callGoals, remoteGoals(reads), remoteGoals(writes))

var callGoals = []goal{
	{latency, "best p50 over ucx-shm's", bestP50, ucxShm, targets{"shm": atMost(4)}},
	{latency, "p50 over ucx's", p50, ucx, targets{"tcp": atMost(1)}},
	{latency, "p50 over the UDP floor's", p50, udpFloor, onSoftDevice(atMost(1.5))},
	faster(callRate, times(25, 15, 15)),
	faster(deadlines, targets{"shm": atLeast(15), "tcp": atLeast(12)}),
	faster(async, targets{"shm": atLeast(50), "tcp": atLeast(30)}),
	faster(medium, times(6, 4, 3)),
	faster(medium.reversed(), times(6, 4, 3)),
	faster(bulk, times(3, 2, 2)),
	faster(bulk.reversed(), times(3, 2, 2)),
	{bulk.borrowed(), "rate over ucx-shm's", rate, ucxShm, targets{"shm": atLeast(0.7)}},
	{bulk.borrowed(), "rate over a raw socket's", rate, tcpFloor, targets{"tcp": atLeast(0.9)}},
	{bulk.borrowed(), "rate over the UDP floor's", rate, udpFloor, onSoftDevice(atLeast(0.8))},
	faster(messages, times(6, 4, 3)),
	faster(protobufMessages(1<<10), times(1.5, 1.2, 1)),
	faster(protobufMessages(16<<10), times(1.5, 1.2, 1)),
	faster(protobufMessages(256<<10), times(1.5, 1.2, 1)),
	faster(protobufMessages(1<<20), times(1.5, 1.2, 1)),
	faster(protobufMessages(16<<20), times(1.5, 1.2, 1)),
	{paced, "CPU over grpc-go's", cpu, baseline, everywhere(atMost(1))},
	prompt(Stream),
	prompt(Download),
	prompt(Sleepers),
	allocates(latency, atMost(4)),
	allocates(bulk, atMost(4)),
	allocates(latency.borrowed(), noAllocation),
	allocates(bulk.borrowed(), noAllocation),
}

// value returns false if the goal is not the transport's, or results lack what it needs.
func (g goal) value(results []Result, transport string) (float64, bool) {
	own, peer := find(results, transport, g.workload), find(results, g.peer, g.workload.plain())
	if g.peer == unscattered {
		peer = find(results, transport, g.workload.with(func(w *Workload) { w.Size, w.Blocks = reads.Size, 0 }))
	}
	switch {
	case own == nil || g.targets[transport].met == nil:
		return 0, false
	case g.peer == "":
		return g.figure(own), true
	case peer == nil:
		return 0, false
	}
	return g.figure(own) / g.figure(peer), true
}

// printGoals writes a table of the goals that results bear on, if there are any.
func printGoals(out io.Writer, results []Result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	heading := "\nworkload\tgoal\t" + strings.Join(goalTransports, "\t") + "\n"
	for _, g := range goals {
		cells, measured := make([]string, len(goalTransports)), false
		for i, transport := range goalTransports {
			if v, ok := g.value(results, transport); ok {
				target, verdict := g.targets[transport], "MISSED"
				if target.met(v) {
					verdict = "met"
				}
				cells[i], measured = fmt.Sprintf("%.2f (%s) %s", v, target.text, verdict), true
			}
		}
		if measured {
			fmt.Fprintf(table, "%s%s\t%s\t%s\n", heading, g.workload.Describe(), g.text, strings.Join(cells, "\t"))
			heading = ""
		}
	}
	return table.Flush()
}
