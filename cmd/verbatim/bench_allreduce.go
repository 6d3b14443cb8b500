package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/allreduce"
	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

func newBenchAllReduceCommand() *cobra.Command {
	var cfg allreduce.Config
	var algorithm string
	var rounds int
	var compare, asJSON, child bool
	size := byteSize(64 << 10)
	cmd := &cobra.Command{
		Use:   "allreduce",
		Short: "Measure allreduce between processes, beside Open MPI",
		Long: `Starts --ranks processes on this machine, which sum vectors of float32 in place, one
after another. Bus bandwidth is the size over the median time, times 2(ranks-1)/ranks.

--compare gives Open MPI the same work, over shared memory for shm and auto and
otherwise over TCP. It needs mpirun and mpicc, and takes the fastest of Open MPI's
default and its other algorithms.`,
		Example: `  verbatim bench allreduce --ranks 4 --size 16MiB --algorithm ring --transport tcp
  verbatim bench allreduce --ranks 2 --size 64 --transport shm --compare --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if child {
				return allreduce.RunRank(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			}
			cfg.Size = int(size)
			if err := cfg.Algorithm.UnmarshalText([]byte(algorithm)); err != nil {
				return err
			}
			results := make([]allreduce.Result, 1)
			switch {
			case compare:
				results, err = allreduce.Compare(cmd.Context(), cfg, rounds, func(why error) {
					fmt.Fprintln(cmd.ErrOrStderr(), "openmpi: not measured:", why)
				})
			case cmd.Flags().Changed("rounds"):
				err = errors.New("--rounds needs --compare")
			default:
				results[0], err = allreduce.Run(cmd.Context(), cfg)
			}
			switch {
			case err != nil:
				return err
			case asJSON && compare:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(results)
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(results[0])
			}
			return allreduce.Print(cmd.OutOrStdout(), results)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&cfg.Ranks, "ranks", 2, "processes")
	flags.Var(&size, "size", "bytes in each rank's vector, such as 64 or 16MiB")
	flags.StringVar(&algorithm, "algorithm", collective.Auto.String(), "auto, doubling, rabenseifner, ring, rail, or switch, which starts one")
	flags.StringVar(&cfg.Transport, "transport", "auto", "shm, rc, ud, tcp or auto")
	flags.StringVar(&cfg.Device, "device", "", "soft, or an RDMA device (default: the best that works)")
	flags.StringVar(&cfg.Controller, "cc", "", "congestion controller")
	flags.DurationVar(&cfg.Duration, "duration", time.Second, "time to measure for, after warming up")
	flags.StringVar(&cfg.CPUProfile, "cpuprofile", "", "write a CPU profile of rank 0 to this `file`")
	flags.BoolVar(&compare, "compare", false, "measure Open MPI too, if it is installed")
	flags.IntVar(&rounds, "rounds", 3, "with --compare, share --duration among this many rounds, and report medians")
	flags.BoolVar(&asJSON, "json", false, "print JSON: an object, or with --compare an array of them")
	flags.BoolVar(&child, allreduce.ChildFlag, false, "")
	flags.Lookup(allreduce.ChildFlag).Hidden = true
	return cmd
}
