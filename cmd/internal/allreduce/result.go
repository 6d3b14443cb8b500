package allreduce

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// A Result has the figures of the slowest rank.
type Result struct {
	// Transport is one of Verbatim's, or openmpi-shm or openmpi-tcp.
	Transport  string `json:"transport"`
	Connection string `json:"connection,omitempty"`
	// Algorithm is the one that ran.
	Algorithm  string  `json:"algorithm"`
	Ranks      int     `json:"ranks"`
	Size       int     `json:"size"`
	Operations int     `json:"operations"`
	P50Micros  float64 `json:"p50_us"`
	P99Micros  float64 `json:"p99_us"`
	// BusGbitPerSecond is as nccl-tests defines it, from the median.
	BusGbitPerSecond   float64  `json:"bus_gbit_per_s"`
	AllocsPerOperation *float64 `json:"allocs_per_op,omitempty"`
}

func (r *Result) setTimes(p50, p99 float64) {
	r.P50Micros, r.P99Micros = p50, p99
	if p50 > 0 {
		r.BusGbitPerSecond = 8 * float64(r.Size) / (p50 * 1e3) * 2 * float64(r.Ranks-1) / float64(r.Ranks)
	}
}

// Print writes Verbatim's result and maybe Open MPI's as a table.
func Print(out io.Writer, results []Result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "ranks\tsize\ttransport\talgorithm\tp50 µs\tp99 µs\tbus Gb/s\tallocs/op\t")
	for _, r := range results {
		allocs := "-"
		if r.AllocsPerOperation != nil {
			allocs = fmt.Sprintf("%.2f", *r.AllocsPerOperation)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%.2f\t%.1f\t%.2f\t%s\t\n",
			r.Ranks, humanize.IBytes(uint64(r.Size)), r.Transport, r.Algorithm, r.P50Micros, r.P99Micros, r.BusGbitPerSecond, allocs)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(results) == 2 {
		fmt.Fprintf(out, "Verbatim takes %.2f of Open MPI's time\n", results[0].P50Micros/results[1].P50Micros)
	}
	return nil
}
