package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [TARGET]",
		Short: "Show what this machine offers, what a connection would use, and what to fix",
		Long: `Lists the RDMA devices, the memlock limit and the soft device's socket. Then it
connects to TARGET, or to a server of its own on loopback, and says which
transport and device were chosen and why no better ones.

Run it as the user, and under the limits, of the program in question. The exit
status is 1 only if no connection could be made.`,
		Example: `  verbatim doctor
  verbatim doctor host:7000
  verbatim doctor --json 'ud://host:7000?device=mlx5_0'`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			target := ""
			if len(args) > 0 {
				target = args[0]
			}
			report := doctor.Examine(cmd.Context(), target)
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			} else {
				_, err = fmt.Fprint(cmd.OutOrStdout(), report)
			}
			if err == nil && !report.Works() {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
