package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
	"github.com/verbatim-rpc/verbatim/cmd/internal/report"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim"
)

const maxSimRuns = 1000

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
  verbatim sim loss --recovery gbn,irn,dcp --loss 0.001,0.05 --json`,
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
		cmd.AddCommand(newScenarioCommand(s))
	}
	return cmd
}

type simFlags struct {
	defaults sim.Config
	settings []*simSetting
	params   map[string]string
	layout   sim.Layout
	plot     string
	json     bool
}

func newScenarioCommand(s *sim.Scenario) *cobra.Command {
	f := &simFlags{defaults: s.Defaults()}
	cmd := &cobra.Command{Use: s.Name, Short: s.Summary, Args: cobra.NoArgs, RunE: f.run}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.settings = simSettings(&f.layout)
	for _, setting := range f.settings {
		setting.fallback = setting.get(&f.defaults)
		flags.Var(setting, setting.name, setting.usage)
		flags.Lookup(setting.name).Hidden = !s.Uses(setting.name)
	}
	flags.StringToStringVar(&f.params, "param", nil, "a controller's parameter, as `NAME=VALUE`, or CC.NAME=VALUE for one controller only")
	flags.Lookup("param").DefValue = ""
	flags.StringVar(&f.layout.Form, "workload-form", "", "weights or cdf (default: told from the numbers)")
	flags.Lookup("workload-form").Hidden = !s.Uses("workload")
	flags.Var((*byteSize)(&f.layout.Unit), "workload-unit", "what a size of 1 in the file stands for, such as 1460 for packets (default: told from the layout)")
	flags.Lookup("workload-unit").Hidden = !s.Uses("workload")
	flags.StringVar(&f.plot, "plot", "", "draw rates, queues and slowdowns in this PNG file")
	flags.BoolVar(&f.json, "json", false, "print JSON: an object, or for lists of values an array of them")
	return cmd
}

// A simRun is one combination of the settings' values.
type simRun struct {
	sim.Config
	varied []report.Setting
}

// combinations checks them all, so that a mistake shows before the first has run.
func (f *simFlags) combinations() ([]simRun, error) {
	scenario, err := sim.LookupScenario(f.defaults.Scenario)
	if err != nil {
		return nil, err
	}
	runs := []simRun{{Config: f.defaults}}
	for _, s := range f.settings {
		switch {
		case len(s.values) == 0:
			continue
		case !scenario.Uses(s.name):
			return nil, fmt.Errorf("--%s means nothing in the scenario %s; see verbatim sim %[2]s --help", s.name, scenario.Name)
		case len(runs)*len(s.values) > maxSimRuns:
			return nil, fmt.Errorf("the lists make over %d runs; shorten them", maxSimRuns)
		}
		var product []simRun
		for _, before := range runs {
			for _, value := range s.values {
				run := before
				if err := s.set(&run.Config, value); err != nil {
					return nil, fmt.Errorf("--%s %s: %w", s.name, value, err)
				}
				if len(s.values) > 1 {
					run.varied = append(slices.Clip(run.varied), report.Setting{Name: s.name, Value: s.get(&run.Config)})
				}
				product = append(product, run)
			}
		}
		runs = product
	}
	if err := f.giveParams(runs); err != nil {
		return nil, err
	}
	for _, run := range runs {
		if err := run.Check(); err != nil {
			return nil, err
		}
	}
	for _, s := range f.settings {
		if s.name == "workload" && len(s.values) == 0 && f.layout != (sim.Layout{}) {
			return nil, errors.New("--workload-form and --workload-unit mean nothing without --workload")
		}
		if len(s.values) > 0 && !slices.ContainsFunc(runs, func(r simRun) bool { return r.Lacks(s.name) == "" }) {
			return nil, fmt.Errorf("--%s means nothing without %s", s.name, runs[0].Lacks(s.name))
		}
	}
	return runs, nil
}

func (f *simFlags) giveParams(runs []simRun) error {
	params := map[string]string{}
	for key, value := range f.params {
		if controller, name, scoped := strings.Cut(key, "."); scoped {
			key = spelling.Name(controller, sim.Choices("cc")...) + "." + name
		}
		params[key] = value
	}
	for i := range runs {
		run := &runs[i]
		run.Params = map[string]string{}
		for key, value := range params {
			controller, name, scoped := strings.Cut(key, ".")
			if _, overridden := params[run.Controller+"."+key]; !scoped && !overridden {
				run.Params[key] = value
			} else if scoped && controller == run.Controller {
				run.Params[name] = value
			} else if scoped && !slices.ContainsFunc(runs, func(r simRun) bool { return r.Controller == controller }) {
				return fmt.Errorf("--param %s is for the controller %s, which --cc does not name", key, controller)
			}
		}
	}
	return nil
}

func (f *simFlags) run(cmd *cobra.Command, _ []string) error {
	if err := chart.CheckName(f.plot); err != nil {
		return err
	}
	runs, err := f.combinations()
	if err != nil {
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
		results = append(results, report.Run{Result: result, Settings: run.varied})
	}
	progress.finish()
	if err := f.print(cmd.OutOrStdout(), results); err != nil || f.plot == "" {
		return err
	}
	return chart.Save(f.plot, func(out io.Writer) error { return report.Plot(out, results) })
}

func (f *simFlags) print(out io.Writer, results []report.Run) error {
	switch {
	case !f.json:
		return report.Table(out, results)
	case len(results) == 1:
		return json.NewEncoder(out).Encode(results[0])
	}
	return json.NewEncoder(out).Encode(results)
}

// simQuietFor is how long a command runs before it shows its progress.
const simQuietFor = 2 * time.Second
