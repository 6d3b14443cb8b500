package main

import (
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

func newSwitchCommand() *cobra.Command {
	var allow []string
	var verbose, why bool
	var cfg mcast.SwitchConfig
	slotMemory := byteSize(64 << 20)
	cmd := &cobra.Command{
		Use:   "switch [ADDRESS]",
		Short: "Copy the packets of group calls to their members, and add the vectors of allreduce",
		Long: `Runs a replicating switch until it is interrupted. ADDRESS, by default
127.0.0.1:4791, names one interface, and is used for both TCP and UDP. Senders
name it with rpc.Switch, and install their own routes, so there is nothing to
configure. An RDMA device can reach a switch only on port 4791, and only on a
machine where kernel rxe has not taken that port.

It also adds vectors for the ranks that name it with collective.Switch. Switches
form a tree for that if each but the root is given its --parent.

Whoever can connect to the switch can have it send packets. Keep it on a trusted
network, and name that with --allow.`,
		Example: `  verbatim switch 10.0.0.9:4791 --allow 10.0.0.0/24
  verbatim switch 10.0.1.9:4791 --parent 10.0.0.9:4791`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg.SlotMemory = int(slotMemory)
			if slotMemory <= 0 {
				return fmt.Errorf("--slot-memory takes a size such as 64MiB, not %v", &slotMemory)
			}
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
			var eachSecond <-chan time.Time
			if why {
				eachSecond = time.Tick(time.Second)
			}
			for told := make(map[string]uint64); cmd.Context().Err() == nil; {
				select {
				case <-eachSecond:
					explainLosses(cmd.OutOrStdout(), s.Paths(), told)
				case <-cmd.Context().Done():
				}
			}
			stats := s.Stats()
			fmt.Fprintf(cmd.OutOrStdout(), "packets: %d received, %d copies sent, %d spared, %d dropped, %d to be added\n",
				stats.Received, stats.Copied, stats.Spared, stats.Dropped, stats.Contributions)
			explainLosses(cmd.OutOrStdout(), s.Paths(), make(map[string]uint64))
			return s.Close()
		},
	}
	cmd.Flags().StringSliceVar(&allow, "allow", nil, "the networks in which senders and members must be (default any)")
	cmd.Flags().StringVar(&cfg.Parent, "parent", "", "the `address` of the next switch toward the root, for allreduce")
	cmd.Flags().Var(&slotMemory, "slot-memory", "the most memory for the sums of all jobs")
	cmd.Flags().BoolVar(&why, "why", false, "say each second why packets were dropped or not copied, and not only at the end")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log each route and rank")
	return cmd
}
