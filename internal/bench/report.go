package bench

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
)

// A Workload is a size and a number of callers.
type Workload struct{ Size, Callers int }

// Standard are the workloads for latency, for call rate and for throughput.
var Standard = []Workload{{64, 1}, {64, 64}, {1 << 20, 4}}

// baseline is what a comparison's ratios are taken against.
const baseline = "grpc"

// Compare measures every system in turn on each workload, with the rest of cfg
// where it applies. It calls starting before each measurement.
func Compare(ctx context.Context, cfg Config, workloads []Workload, starting func(Config)) ([]Result, error) {
	var results []Result
	for _, w := range workloads {
		for _, transport := range []string{"rc", "ud", "tcp", baseline, "netrpc", "udp"} {
			one := Config{Duration: cfg.Duration, TLS: cfg.TLS}
			if cfg.TLS && (transport == "netrpc" || transport == "udp") {
				continue
			}
			switch transport {
			case "rc", "ud":
				one = cfg
			case "tcp":
				one.Borrow = cfg.Borrow
			case "udp":
				if w.Callers > 1 && w.Size < floorPacket {
					continue // a datagram a call is no floor for systems that batch
				}
			}
			one.Transport, one.Size, one.Callers = transport, w.Size, w.Callers
			starting(one)
			result, err := Run(ctx, one)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", transport, err)
			}
			results = append(results, result)
		}
	}
	return results, nil
}

// Print writes results as one table, with ratios to grpc-go's if those are there.
func Print(out io.Writer, results []Result) error {
	baselines := map[Workload]Result{}
	for _, r := range results {
		if r.Transport == baseline && len(results) > 1 {
			baselines[Workload{r.Size, r.Callers}] = r
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "size\tcallers\ttransport\tp50 µs\tp99 µs\tcalls/s\tGb/s\tallocs/call\terrors\t")
	if len(baselines) > 0 {
		fmt.Fprint(table, "p50 vs grpc\trate vs grpc\t")
	}
	for _, r := range results {
		name := r.Transport
		if name == "udp" {
			name = "udp floor"
		} else if r.TLS {
			name += " tls"
		}
		fmt.Fprintf(table, "\n%s\t%d\t%s\t%.1f\t%.1f\t%.0f\t%.2f\t%.2f\t%d\t", formatSize(r.Size), r.Callers, name,
			r.P50Micros, r.P99Micros, r.CallsPerSecond, r.GbitPerSecond, r.AllocsPerCall, r.Errors)
		if b, ok := baselines[Workload{r.Size, r.Callers}]; ok {
			fmt.Fprintf(table, "1/%.1f\t%.2f×\t", b.P50Micros/r.P50Micros, r.CallsPerSecond/b.CallsPerSecond)
		}
	}
	fmt.Fprintln(table)
	if err := table.Flush(); err != nil {
		return err
	}
	for _, r := range results {
		if len(results) == 1 && r.Connection != "" {
			fmt.Fprintln(out, "connection:", r.Connection)
		}
		if r.SenderBytesRatio > 0 {
			fmt.Fprintf(out, "the sender put %.3f bytes on the wire for each byte of payload\n", r.SenderBytesRatio)
		}
		if r.Lost > 0 {
			fmt.Fprintf(out, "%s: %d data packets lost, %d resent\n", r.Transport, r.Lost, r.Resent)
		}
		if r.FirstError != "" {
			fmt.Fprintf(out, "%s: the first error: %s\n", r.Transport, r.FirstError)
		}
	}
	return nil
}

func formatSize(n int) string {
	switch {
	case n > 0 && n%(1<<20) == 0:
		return strconv.Itoa(n>>20) + " MiB"
	case n > 0 && n%(1<<10) == 0:
		return strconv.Itoa(n>>10) + " KiB"
	}
	return strconv.Itoa(n) + " B"
}
