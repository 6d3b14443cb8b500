package main

import (
	"io"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/sim"
)

// FuzzSimFlags checks that any flags of a scenario give some runs or a refusal. Nothing is run.
func FuzzSimFlags(f *testing.F) {
	for i := range sim.Scenarios {
		f.Add(uint8(i), []string{
			"--cc DCQCN:3+swift,hpcc --param dcqcn.g=0.5 --seeds 2", "--rate 100Gbps --buffer 12MB --duration 2ms", "--load 50%,0.7 --hosts 16 --recovery irn",
			"--size 16MiB --topology fat-tree --loss 0.001",
		}[i%4])
	}
	f.Fuzz(func(t *testing.T, scenario uint8, args string) {
		if strings.Contains(args, "/") { // some flags name a file
			return
		}
		flags := &simFlags{scenario: sim.Scenarios[int(scenario)%len(sim.Scenarios)]}
		cmd := flags.command()
		cmd.Flags().SetOutput(io.Discard)
		if cmd.ParseFlags(strings.Fields(args)) != nil {
			return
		}
		if runs, err := flags.combinations(); err == nil && (len(runs) == 0 || len(runs) > maxSimRuns) {
			t.Errorf("there are %d runs", len(runs))
		}
	})
}
