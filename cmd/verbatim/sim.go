package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
	"github.com/verbatim-rpc/verbatim/cmd/internal/report"
	"github.com/verbatim-rpc/verbatim/sim"
)

func newSimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sim SCENARIO",
		Short: "Try controllers and recovery schemes on a simulated fabric",
		Long: `Runs the product's own engines and controllers on a packet-level model of a
fabric, in virtual time. The same flags and seed give the same output.

Any setting takes a list, such as --cc dcqcn,hpcc, and every combination is run
and compared. "verbatim sim SCENARIO --help" lists the settings, with the
scenario's defaults.`,
		Example: `  verbatim sim incast --cc dcqcn,hpcc,swift --senders 16 --plot incast.png
  verbatim sim workload --recovery gbn,irn --fabric pfc,lossy --load 0.7
  verbatim sim loss --recovery gbn,irn,dcp --loss 0.001,0.05 --json
  verbatim sim allreduce --algorithm ring,rabenseifner,switch,rail --size 16MiB
  verbatim sim load --traffic adversarial --routing minimal,ugal --load 0.1,0.3,0.5
  verbatim sim workload --hosts 131072 --duration 10us --cc dcqcn+swift`,
		// Only an unknown scenario gets here, and its name is a better complaint than its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		Args:               cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			_, err := sim.LookupScenario(args[0])
			return err
		},
	}
	for _, s := range sim.Scenarios {
		cmd.AddCommand((&simFlags{scenario: s}).command())
	}
	cmd.AddCommand(newCheckCommand(), newForecastCommand())
	return cmd
}

type simFlags struct {
	scenario *sim.Scenario
	settings []*simSetting
	params   map[string]string
	files    simFiles
	seeds    int

	allowDeadlock bool

	plot, plotBy, csv string
	json              bool
}

func (f *simFlags) command() *cobra.Command {
	s := f.scenario
	cmd := &cobra.Command{Use: s.Name, Short: s.Summary, Args: cobra.NoArgs, RunE: f.run}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.settings = simSettings(s, &f.files)
	for _, setting := range f.settings {
		setting.fallback = setting.get(new(s.Defaults()))
		flags.Var(setting, setting.name, setting.usage)
		flags.Lookup(setting.name).Hidden = !s.Uses(setting.name)
	}
	flags.StringToStringVar(&f.params, "param", nil, "a controller's parameter, as `NAME=VALUE`, or CC.NAME=VALUE for one controller only")
	flags.Lookup("param").DefValue = ""
	flags.StringVar(&f.files.layout.Form, "workload-form", "", "weights or cdf (default: told from the numbers)")
	flags.Lookup("workload-form").Hidden = !s.Uses("workload")
	flags.Var((*byteSize)(&f.files.layout.Unit), "workload-unit", "what a size of 1 in the file stands for, such as 1460 for packets (default: told from the layout)")
	flags.Lookup("workload-unit").Hidden = !s.Uses("workload")
	if s.Name == "replay" {
		flags.StringVar(&f.files.startUnit, "start-unit", "", "of the starts in a connection matrix: ps, ns or us (default ps)")
	}
	flags.BoolVar(&f.allowDeadlock, "allow-deadlock", false, "run a routing with too few lanes, to watch it deadlock")
	flags.IntVar(&f.seeds, "seeds", 0, "run the seeds from 1 to `N`, and show their means")
	flags.StringVar(&f.plot, "plot", "", "draw rates, queues and slowdowns in this PNG `file`")
	flags.StringVar(&f.plotBy, "plot-by", "", "draw the results against this `setting`, which has a list, and not against time")
	flags.StringVar(&f.csv, "csv", "", "write each flow's completion time to this `file`")
	flags.BoolVar(&f.json, "json", false, "print JSON: an object, or for lists of values an array of them")
	return cmd
}

func (f *simFlags) run(cmd *cobra.Command, _ []string) error {
	runs, err := f.combinations()
	if err != nil {
		return err
	}
	if err := f.checkOutputs(runs); err != nil {
		return err
	}
	progress := simProgress{out: cmd.ErrOrStderr(), showAt: time.Now().Add(simQuietFor)}
	var results []report.Run
	for i, run := range runs {
		result, err := sim.Run(cmd.Context(), run.Config, func(share float64) { progress.set((float64(i) + share) / float64(len(runs))) })
		if err != nil {
			progress.finish()
			return err
		}
		if f.csv == "" && (f.plot == "" || f.plotBy != "") {
			result.Trace = sim.Trace{}
		}
		results = append(results, report.Run{Result: result, Settings: run.varied})
	}
	progress.finish()
	return errors.Join(f.print(cmd.OutOrStdout(), results), f.save(results))
}

// checkOutputs also chooses what an allreduce is plotted against: the last of its lists.
func (f *simFlags) checkOutputs(runs []simRun) error {
	swept := slices.DeleteFunc(slices.Clone(runs[0].varied), func(s report.Setting) bool { return s.Name == "seed" })
	if f.plot != "" && f.plotBy == "" && runs[0].Algorithm != "" && len(swept) > 0 {
		f.plotBy = swept[len(swept)-1].Name
	}
	if f.plot != "" && f.plotBy == "" && f.scenario.Name == "load" && slices.ContainsFunc(swept, func(s report.Setting) bool { return s.Name == "load" }) {
		f.plotBy = "load"
	}
	hasSizes := func(r simRun) bool { return r.Algorithm == "" && (r.Size > 0 || r.Workload != nil || r.Traffic != nil) }
	switch {
	case f.plotBy != "" && f.plot == "":
		return errors.New("--plot-by means nothing without --plot")
	case f.plotBy != "" && !slices.ContainsFunc(swept, func(s report.Setting) bool { return s.Name == f.plotBy }):
		return fmt.Errorf("--plot-by %s needs a list of values for --%[1]s", f.plotBy)
	case f.plot != "" && f.plotBy == "" && runs[0].Algorithm != "":
		return errors.New("an allreduce is plotted against a setting; give one a list, such as --size 1MiB,16MiB")
	case f.csv != "" && !slices.ContainsFunc(runs, hasSizes):
		return errors.New("--csv lists flows that end; give them a --size, or choose the scenario workload, hotspot or replay")
	}
	return chart.CheckName(f.plot)
}

func (f *simFlags) print(out io.Writer, results []report.Run) error {
	if f.json {
		return printRuns(out, results)
	}
	return report.Table(out, results, f.seeds > 1)
}

// printRuns writes JSON: an object for one run, and an array for more.
func printRuns[T any](out io.Writer, runs []T) error {
	if len(runs) == 1 {
		return json.NewEncoder(out).Encode(runs[0])
	}
	return json.NewEncoder(out).Encode(runs)
}

func (f *simFlags) save(results []report.Run) (err error) {
	if f.csv != "" {
		err = chart.Save(f.csv, func(out io.Writer) error { return report.CSV(out, results) })
	}
	if f.plot == "" || err != nil {
		return err
	}
	return chart.Save(f.plot, func(out io.Writer) error {
		if f.plotBy != "" {
			return report.Sweep(out, results, f.plotBy)
		}
		return report.Plot(out, results)
	})
}

// simQuietFor is how long a command runs before it shows its progress.
const simQuietFor = 2 * time.Second
