package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "-steps" {
		main()
		return
	}
	os.Exit(m.Run())
}

func checkLearned(t *testing.T, out string, ranks int) {
	t.Helper()
	var before, after float64
	_, err := fmt.Sscanf(out, fmt.Sprint(ranks, " ranks, 40 steps: the loss fell from %f to %f"), &before, &after)
	if err != nil || after > before/5 {
		t.Errorf("it printed %q", out)
	}
}

func TestItTrainsAlone(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), 40, &out); err != nil {
		t.Fatal(err)
	}
	checkLearned(t, out.String(), 1)
}

func TestEachLauncherStartsIt(t *testing.T) {
	for name, variables := range map[string]string{
		"srun":     "SLURM_PROCID=%d SLURM_NTASKS=3 SLURM_JOB_ID=7 MASTER_ADDR=localhost MASTER_PORT=%s",
		"torchrun": "RANK=%d WORLD_SIZE=3 VERBATIM_ROOT=tcp://127.0.0.1:%s",
	} {
		t.Run(name, func(t *testing.T) {
			_, port, _ := net.SplitHostPort(testutil.ReserveAddress(t))
			var out strings.Builder
			var ranks []*exec.Cmd
			for rank := 2; rank >= 0; rank-- {
				cmd := exec.CommandContext(t.Context(), os.Args[0], "-steps", "40", "-timeout", "1m")
				cmd.Env, cmd.Stderr = append(cmd.Environ(), strings.Fields(fmt.Sprintf(variables, rank, port))...), t.Output()
				if rank == 0 {
					cmd.Stdout = &out
				}
				if err := cmd.Start(); err != nil {
					t.Fatal(err)
				}
				ranks = append(ranks, cmd)
			}
			for _, cmd := range ranks {
				if err := cmd.Wait(); err != nil {
					t.Error(err)
				}
			}
			checkLearned(t, out.String(), 3)
		})
	}
}
