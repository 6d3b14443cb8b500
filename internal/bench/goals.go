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
func p99(r *Result) float64         { return r.P99Micros }
func rate(r *Result) float64        { return r.CallsPerSecond }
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

var aboveOne = target{"> 1", func(v float64) bool { return v > 1 }}

// noAllocation allows for those of the measurement itself, which are spread over its calls.
var noAllocation = below(0.05)

// A goal is a figure that Verbatim's transports should reach.
type goal struct {
	number     int
	text       string
	transports []string
	workload   Workload
	figure     figure
	// If there is a peer, the figure is divided by its peerFigure.
	peer       string
	peerFigure figure
	target     target
}

var rcAndUD, tcpAlone = []string{"rc", "ud"}, []string{"tcp"}

var goals = []goal{
	{1, "64 B: p50 over the floor's", rcAndUD, latency, p50, floor, p50, atMost(1.5)},
	{1, "64 B: p99 over grpc-go's p50", rcAndUD, latency, p99, baseline, p50, below(1)},
	{2, "64 callers: calls/s over grpc-go's", rcAndUD, callRate, rate, baseline, rate, atLeast(15)},
	{3, "1 MiB, borrowed: Gb/s over the floor's", rcAndUD, bulk.borrowed(), rate, floor, rate, atLeast(0.8)},
	{3, "1 MiB: Gb/s over grpc-go's", rcAndUD, bulk, rate, baseline, rate, atLeast(2)},
	{4, "64 B, borrowed: allocations a call", rcAndUD, latency.borrowed(), allocations, "", nil, noAllocation},
	{4, "1 MiB, borrowed: allocations a call", rcAndUD, bulk.borrowed(), allocations, "", nil, noAllocation},
	{4, "64 B: allocations a call", rcAndUD, latency, allocations, "", nil, atMost(4)},
	{4, "1 MiB: allocations a call", rcAndUD, bulk, allocations, "", nil, atMost(4)},
	{5, "p99 µs beside a stream to the server", rcAndUD, latency.beside(Stream), p99, "", nil, below(1000)},
	{5, "p99 µs beside a stream from it", rcAndUD, latency.beside(Download), p99, "", nil, below(1000)},
	{5, "p99 µs beside sleeping handlers", rcAndUD, latency.beside(Sleepers), p99, "", nil, below(1000)},
	{6, "64 B: p50 over grpc-go's", tcpAlone, latency, p50, baseline, p50, below(1)},
	{6, "64 B: p50 over net/rpc's", tcpAlone, latency, p50, netRPC, p50, below(1)},
	{6, "64 callers: calls/s over grpc-go's", tcpAlone, callRate, rate, baseline, rate, aboveOne},
	{6, "64 callers: calls/s over net/rpc's", tcpAlone, callRate, rate, netRPC, rate, aboveOne},
	{6, "1 MiB: Gb/s over grpc-go's", tcpAlone, bulk, rate, baseline, rate, aboveOne},
	{6, "1 MiB: Gb/s over net/rpc's", tcpAlone, bulk, rate, netRPC, rate, aboveOne},
}

// value returns false if the goal is not the transport's, or results lack what it needs.
func (g goal) value(results []Result, transport string) (float64, bool) {
	own, peer := find(results, transport, g.workload), find(results, g.peer, g.workload.plain())
	switch {
	case own == nil || !slices.Contains(g.transports, transport):
		return 0, false
	case g.peer == "":
		return g.figure(own), true
	case peer == nil:
		return 0, false
	}
	return g.figure(own) / g.peerFigure(peer), true
}

// printGoals writes a table of the goals that results bear on, if there are any.
func printGoals(out io.Writer, results []Result) error {
	columns := slices.Concat(rcAndUD, tcpAlone)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	heading := "\ngoal\tmeasure\ttarget\t" + strings.Join(columns, "\t") + "\n"
	for _, g := range goals {
		cells, measured := make([]string, len(columns)), false
		for i, transport := range columns {
			if v, ok := g.value(results, transport); ok {
				verdict := "MISSED"
				if g.target.met(v) {
					verdict = "met"
				}
				cells[i], measured = fmt.Sprintf("%.2f %s", v, verdict), true
			}
		}
		if measured {
			fmt.Fprintf(table, "%s%d\t%s\t%s\t%s\n", heading, g.number, g.text, g.target.text, strings.Join(cells, "\t"))
			heading = ""
		}
	}
	return table.Flush()
}
