package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/doctor"
	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
)

type doctorFlags struct {
	json bool
	tls  clientTLSFlags
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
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
  verbatim doctor host:7000 --tls-ca ca.pem
  verbatim doctor --json 'ud://host:7000?device=mlx5_0'`,
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object")
	f.tls.addTo(cmd)
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command, args []string) error {
	target := append(args, "")[0]
	opts, err := f.tls.options()
	if err != nil {
		return err
	}
	if target == "" && opts != nil {
		return errors.New("the TLS flags are for a server of yours; give its TARGET")
	}
	report := doctor.Examine(cmd.Context(), target, opts...)
	if hint, ok := tlsHint(report.Connection.Cause); ok {
		report.Problems = append(report.Problems, hint)
	}
	if f.json {
		err = terminal.WriteJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report)
	}
	if err == nil && !report.Works() {
		return exitStatus(1)
	}
	return err
}
