package main

import (
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func newSwitchCommand() *cobra.Command {
	var allow []string
	var verbose bool
	cmd := &cobra.Command{
		Use:   "switch [ADDRESS]",
		Short: "Copy the packets of group calls to their members, and merge the acknowledgements",
		Long: `Runs a replicating switch until it is interrupted. ADDRESS, by default
127.0.0.1:4791, names one interface, and is used for both TCP and UDP. Senders
name it with rpc.Switch, and install their own routes, so there is nothing to
configure. An RDMA device can reach a switch only on port 4791, and only on a
machine where kernel rxe has not taken that port.

Whoever can connect to the switch can have it send packets. Keep it on a trusted
network, and name that with --allow.`,
		Example: `  verbatim switch 10.0.0.9:4791 --allow 10.0.0.0/24`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var cfg mcast.SwitchConfig
			for _, text := range allow {
				network, err := netip.ParsePrefix(text)
				if err != nil {
					return fmt.Errorf("--allow takes networks such as 10.0.0.0/24: %w", err)
				}
				cfg.Allow = append(cfg.Allow, network)
			}
			if verbose {
				cfg.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug}))
			}
			s, err := mcast.ListenSwitch(append(args, "127.0.0.1:4791")[0], cfg)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "switching on", s.Addr())
			<-cmd.Context().Done()
			stats := s.Stats()
			fmt.Fprintf(cmd.OutOrStdout(), "packets: %d received, %d copies sent, %d spared, %d dropped\n",
				stats.Received, stats.Copied, stats.Spared, stats.Dropped)
			return s.Close()
		},
	}
	cmd.Flags().StringSliceVar(&allow, "allow", nil, "the networks in which senders and members must be (default any)")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log each route")
	return cmd
}
