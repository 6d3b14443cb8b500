package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
	"github.com/verbatim-rpc/verbatim/cmd/internal/forecast"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim"
)

type forecastFlags struct {
	graph, trace string
	model        forecast.Model
	teraflops    float64
	gpus         int
	delay        time.Duration
	json         bool

	memory, rate, insideRate, controller string
}

var forecastModelFlags = []string{"layers", "hidden", "sequence", "batch", "microbatches", "tensor", "pipeline", "data"}

func newForecastCommand() *cobra.Command {
	var f forecastFlags
	cmd := &cobra.Command{
		Use:   "forecast",
		Short: "The timeline of one training step, from a model's shape or a graph of operators",
		Long: `Forecasts one training step. Collectives take the time of a formula, whose constants
are fitted to short packet runs on the links that you describe. The output gives its
error against other packet runs.`,
		Example: `  verbatim sim forecast --layers 96 --hidden 12288 --tensor 8 --pipeline 16 --data 8 --trace step.json
  verbatim sim forecast --graph operators.json --rate 200Gbps --json`,
		Args: cobra.NoArgs,
		RunE: f.run,
	}
	flags, m := cmd.Flags(), &f.model
	flags.SortFlags = false
	flags.StringVar(&f.graph, "graph", "", "a `file` of operators, in place of a model's shape")
	flags.IntVar(&m.Layers, "layers", 32, "of the transformer")
	flags.IntVar(&m.Hidden, "hidden", 4096, "width of a layer")
	flags.IntVar(&m.Sequence, "sequence", 4096, "tokens in a sequence")
	flags.IntVar(&m.Batch, "batch", 1, "sequences in a microbatch")
	flags.IntVar(&m.Microbatches, "microbatches", 16, "that each replica takes in a step")
	flags.IntVar(&m.Tensor, "tensor", 8, "ranks that share each layer")
	flags.IntVar(&m.Pipeline, "pipeline", 4, "stages")
	flags.IntVar(&m.Data, "data", 4, "replicas")
	flags.Float64Var(&f.teraflops, "teraflops", 400, "that a GPU sustains")
	flags.StringVar(&f.memory, "memory-rate", "2TB/s", "that a GPU's memory sustains")
	flags.IntVar(&f.gpus, "gpus", 8, "in a server")
	flags.StringVar(&f.rate, "rate", "400Gbps", "of a GPU's NIC")
	flags.StringVar(&f.insideRate, "inside-rate", "1600Gbps", "of a GPU's link inside its server")
	flags.DurationVar(&f.delay, "delay", time.Microsecond, "of each link, one way")
	flags.StringVar(&f.controller, "cc", "none", "the network's controller")
	flags.StringVar(&f.trace, "trace", "", "write the timeline to this `file`, which ui.perfetto.dev opens")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

type forecastResult struct {
	*forecast.Timeline
	Inside  forecast.Cost `json:"inside"`
	Outside forecast.Cost `json:"network"`
	// The errors are those of Checks, whatever their sign.
	MeanError float64          `json:"error_mean"`
	MaxError  float64          `json:"error_max"`
	Checks    []forecast.Check `json:"checks"`
}

func (f *forecastFlags) run(cmd *cobra.Command, _ []string) error {
	graph, err := f.operators(cmd)
	if err != nil {
		return err
	}
	cluster, checks, err := f.fit(cmd.Context())
	if err != nil {
		return err
	}
	r := forecastResult{Inside: cluster.Inside, Outside: cluster.Network, Checks: checks}
	if r.Timeline, err = cluster.Run(graph); err != nil {
		return err
	}
	for _, check := range checks {
		r.MeanError, r.MaxError = r.MeanError+math.Abs(check.Error)/float64(len(checks)), max(r.MaxError, math.Abs(check.Error))
	}
	if f.trace != "" {
		if err := chart.Save(f.trace, r.WriteTrace); err != nil {
			return err
		}
	}
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(r)
	}
	return r.print(cmd.OutOrStdout())
}

func (f *forecastFlags) operators(cmd *cobra.Command) (*forecast.Graph, error) {
	if f.graph == "" {
		return f.model.Graph()
	}
	for _, name := range forecastModelFlags {
		if cmd.Flags().Changed(name) {
			return nil, fmt.Errorf("--%s is part of a model's shape, and means nothing with --graph", name)
		}
	}
	graph, err := forecast.Load(f.graph)
	if err != nil {
		return nil, fmt.Errorf("--graph %s: %w", f.graph, err)
	}
	return graph, nil
}

// fit runs allreduces across a server's switch, and across the two tiers of a rail.
func (f *forecastFlags) fit(ctx context.Context) (*forecast.Cluster, []forecast.Check, error) {
	memory, err := spelling.Rate(f.memory)
	switch {
	case err != nil || memory <= 0:
		return nil, nil, fmt.Errorf("--memory-rate %s: use a rate such as 2TB/s", f.memory)
	case !(f.teraflops >= 1e-6 && f.teraflops <= 1e9) || f.gpus < 1:
		return nil, nil, errors.New("--teraflops and --gpus must be above 0")
	}
	scenario, err := sim.LookupScenario("allreduce")
	if err != nil {
		return nil, nil, err
	}
	inside := forecast.Fabric{Name: "inside", Config: scenario.Defaults(), MaxRanks: f.gpus}
	network := forecast.Fabric{Name: "network", Config: scenario.Defaults(), MaxRanks: math.MaxInt}
	inside.Config.Delay, network.Config.Delay = f.delay, f.delay
	network.Config.Topology, network.Config.Recovery, network.Config.Fabric = "leaf-spine", "", ""
	network.Config.Controller = spelling.Name(f.controller, sim.Choices("cc")...)
	if inside.Config.Rate, err = parseRate(f.insideRate); err != nil || inside.Config.Check() != nil && network.Config.Check() == nil {
		return nil, nil, fmt.Errorf("--inside-rate %s: use a rate from 10Mbps to 10Tbps", f.insideRate)
	}
	if network.Config.Rate, err = parseRate(f.rate); err != nil {
		return nil, nil, fmt.Errorf("--rate %s: %w", f.rate, err)
	}

	cluster := &forecast.Cluster{Flops: f.teraflops * 1e12, Memory: memory, GPUs: f.gpus}
	var checks, more []forecast.Check
	if cluster.Network, checks, err = network.Fit(ctx); err != nil {
		return nil, nil, err
	}
	cluster.Inside, more, err = inside.Fit(ctx)
	return cluster, append(checks, more...), err
}

func (r *forecastResult) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "forecast: one step of %d operators takes %.3f ms\n", r.Operators, r.Step/1e3)
	fmt.Fprintf(table, "a rank computes for %.3f ms, communicates for %.3f ms, and does not compute for %.1f%% of the step\n",
		r.Compute/1e3, r.Network/1e3, 100*r.Idle)
	fmt.Fprintf(table, "against ring allreduces in packets that it was not fitted to, it errs by %.1f%% on average and %.1f%% at most:\n",
		100*r.MeanError, 100*r.MaxError)
	fmt.Fprintln(table, "link\tranks\tsize\tpackets µs\tforecast µs\terror\t")
	for _, c := range r.Checks {
		fmt.Fprintf(table, "%s\t%d\t%s\t%.1f\t%.1f\t%+.1f%%\t\n", c.Link, c.Ranks, formatSimSize(c.Bytes), c.Packets, c.Forecast, 100*c.Error)
	}
	return table.Flush()
}
