package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/report"
	"github.com/verbatim-rpc/verbatim/sim"
)

// newCheckCommand takes the flags of the scenario load, and shows those that can change its answer.
func newCheckCommand() *cobra.Command {
	load := sim.Scenarios[slices.IndexFunc(sim.Scenarios, func(s *sim.Scenario) bool { return s.Name == "load" })]
	f := &simFlags{scenario: load}
	cmd := f.command()
	cmd.Use, cmd.Short, cmd.RunE = "check", "Whether a fabric's routes can deadlock, from the graph of their channel dependencies", f.checkDeadlock
	cmd.Example = "  verbatim sim check --topology dragonfly --routing minimal,d3r --lanes 1,2"
	for name := range strings.FieldsSeq("traffic hot-share shift load loss duration rate trunk-rate inside-rate delay distance buffer port-buffer " +
		"speedup threshold slow-link fail-at reroute mtu threads allow-deadlock plot plot-by csv") {
		cmd.Flags().Lookup(name).Hidden = true
	}
	return cmd
}

func (f *simFlags) checkDeadlock(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"plot", "plot-by", "csv"} {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s means nothing in a check, which sends no packets; see verbatim sim load", name)
		}
	}
	f.allowDeadlock = true
	runs, err := f.combinations()
	if err != nil {
		return err
	}
	progress := simProgress{out: cmd.ErrOrStderr(), showAt: time.Now().Add(simQuietFor)}
	var checks []report.Check
	for i, run := range runs {
		verdict, err := sim.CheckDeadlock(cmd.Context(), run.Config)
		if err != nil {
			progress.finish()
			return err
		}
		progress.set(float64(i+1) / float64(len(runs)))
		checks = append(checks, report.Check{Verdict: verdict, Settings: run.varied})
	}
	progress.finish()
	if f.json {
		return printRuns(cmd.OutOrStdout(), checks)
	}
	return report.Checks(cmd.OutOrStdout(), checks)
}
