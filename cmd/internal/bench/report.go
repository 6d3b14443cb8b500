package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
)

// Print writes the result as a table of one row.
func (r Result) Print(out io.Writer) error {
	if err := printTable(out, []Result{r}); err != nil {
		return err
	}
	if r.Connection != "" {
		fmt.Fprintln(out, "connection:", terminal.Line(r.Connection))
	}
	printNotes(out, []Result{r})
	return nil
}

// Print writes the results as one table, and the goals as another.
func (c Comparison) Print(out io.Writer) error {
	if err := printTable(out, c.Results); err != nil {
		return err
	}
	if c.Rounds > 1 {
		fmt.Fprintf(out, "each figure is the median of %d rounds\n", c.Rounds)
	}
	if c.NoUCX != nil {
		fmt.Fprintln(out, "ucx: not measured:", c.NoUCX)
	}
	printNotes(out, c.Results)
	return printGoals(out, c.Results)
}

// printTable adds ratios to grpc-go's results if those are there.
func printTable(out io.Writer, results []Result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "size\tcallers\ttransport\tp50 µs\tp99 µs\tmax µs\tcalls/s\tGb/s\tallocs/call\tCPU µs/call\terrors\t")
	ratios := len(results) > 1 && slices.ContainsFunc(results, func(r Result) bool { return r.Transport == baseline })
	if ratios {
		fmt.Fprint(table, "p50 vs grpc\trate vs grpc\t")
	}
	for _, r := range results {
		fmt.Fprintf(table, "\n%s\t%d\t%s\t%s\t%s\t%s\t%.0f\t%.2f\t%s\t%.2f\t%d\t", formatSize(r.Size), r.Callers, r.name(),
			cell("%.2f", r.P50Micros, !r.OneWay), cell("%.1f", r.P99Micros, !r.OneWay), cell("%.0f", r.MaxMicros, !r.OneWay && !isUCX(r.Transport)),
			r.CallsPerSecond, r.GbitPerSecond, cell("%.2f", r.AllocsPerCall, !isUCX(r.Transport)), r.CPUMicrosPerCall, r.Errors)
		if b := find(results, baseline, r.plain()); ratios && b != nil {
			fmt.Fprintf(table, "%s\t%s\t", cell("1/%.1f", b.P50Micros/r.P50Micros, r.Beside == "" && !r.OneWay),
				cell("%.2f×", r.CallsPerSecond/b.CallsPerSecond, r.Beside == ""))
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func cell(format string, value float64, known bool) string {
	if !known {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func printNotes(out io.Writer, results []Result) {
	if slices.ContainsFunc(results, func(r Result) bool { return isUCX(r.Transport) }) {
		fmt.Fprintln(out, "ucx: active messages over TCP or shared memory, by "+ucxProgram+"; a ping-pong's latency is twice the one-way time\n"+
			"     that it prints, and \"one way\" counts messages that get no reply, which are not calls")
	}
	for _, r := range results {
		if r.StreamGbitPerSecond > 0 {
			fmt.Fprintf(out, "%s: the stream carried %.2f Gb/s\n", r.name(), r.StreamGbitPerSecond)
		}
		if r.SenderBytesRatio > 0 {
			fmt.Fprintf(out, "the sender put %.3f bytes on the wire for each byte of payload\n", r.SenderBytesRatio)
		}
		if r.Lost > 0 {
			fmt.Fprintf(out, "%s: %d data packets lost, %d resent\n", r.name(), r.Lost, r.Resent)
		}
		if r.FirstError != "" {
			fmt.Fprintf(out, "%s: the first error: %s\n", r.name(), terminal.Line(r.FirstError))
		}
	}
}

// system names what was measured, and name adds how.
func (r Result) system() string {
	switch {
	case isFloor(r.Transport):
		return r.Transport + " floor"
	case isUCX(r.Transport) && r.OneWay:
		return r.Transport + " one way"
	case isUCX(r.Transport):
		return r.Transport + " ping-pong"
	case r.TLS:
		return r.Transport + " tls"
	}
	return r.Transport
}

func (r Result) name() string {
	return strings.Join(append([]string{r.system()}, r.variants()...), " ")
}
