package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/rxe"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
)

func newRXECommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rxe",
		Short: "Get a kernel RDMA device (Soft-RoCE) without a NIC",
		// Without these, a misspelt subcommand would print the help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "up [NETDEV]",
		Short: "Make a Soft-RoCE device on a network interface (default: that of the default route)",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			link, err := rxe.Up(cmd.Context(), strings.Join(args, ""))
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s is on %s\n", link.Device, link.Netdev)
			}
			return err
		},
	}, &cobra.Command{
		Use:   "down [NETDEV]",
		Short: "Remove the Soft-RoCE device of a network interface (default: the only one)",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			link, err := rxe.Down(strings.Join(args, ""))
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "removed %s from %s\n", link.Device, link.Netdev)
			}
			return err
		},
	}, &cobra.Command{
		Use:    "guest",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return rxe.Guest() },
	}, newRXERunCommand())
	return cmd
}

func newRXERunCommand() *cobra.Command {
	config := rxe.Config{Memory: 2 << 30, Memlock: -1}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a throw-away guest that has the device rxe0",
		Long: `Run a command in a throw-away QEMU guest that has the device rxe0, at 10.77.0.2.

The command has this environment, this folder and this machine's files; what it
writes is lost, except in a shared folder. The exit status is the command's, or
124 on timeout, 125 if the guest failed, 127 if there is no such command, and
130 if interrupted.`,
		Example: `  verbatim rxe run -- ibv_devinfo
  go test -exec "verbatim rxe run --" ./...
  sudo verbatim rxe run --host "./client 10.77.0.2" --until host --loss 0.01 -- ./server`,
		RunE: func(cmd *cobra.Command, args []string) error {
			config.Command, config.Stdout, config.Stderr = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			// Reading a terminal would stop a background job, and steal what is typed ahead.
			if !isCharDevice(os.Stdin) {
				config.Stdin = os.Stdin
			}
			if isCharDevice(os.Stderr) {
				config.Progress = os.Stderr
			}
			config.Until = spelling.Name(config.Until, rxe.GuestSide, rxe.HostSide, rxe.Both)
			status, err := rxe.Run(cmd.Context(), config)
			switch {
			case err == nil && status == 0:
				return nil
			case err == nil:
				return exitStatus(status)
			case cmd.Context().Err() != nil:
				return exitStatus(130)
			}
			fmt.Fprintln(config.Stderr, "verbatim:", err)
			if errors.Is(err, rxe.ErrTimeout) {
				return exitStatus(124)
			}
			if _, ok := errors.AsType[*exec.Error](err); ok {
				return exitStatus(127)
			}
			return exitStatus(125)
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		fmt.Fprintln(cmd.ErrOrStderr(), "verbatim:", pointToHelp(cmd, err))
		return exitStatus(125) // 1 would pass for the command's own
	})
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&config.Kernel, "kernel", "", "boot this vmlinuz-VERSION `file` (default: an installed kernel, or else Debian's, downloaded once)")
	flags.IntVar(&config.CPUs, "cpus", 2, "the guest's processors")
	flags.Var((*byteSize)(&config.Memory), "memory", "the guest's memory")
	flags.BoolVar(&config.KVM, "kvm", false, "use /dev/kvm instead of emulating the processor")
	flags.Var((*timeLimit)(&config.Timeout), "timeout", "stop the guest after this long, booting included (default: never)")
	flags.StringArrayVar(&config.Shares, "share", nil, "let the guest write to this `folder` of the host; may be repeated")
	flags.StringVar(&config.User, "user", "", "run the command as this `name` or number (default: root)")
	flags.Var((*byteSize)(&config.Memlock), "memlock", "the command's limit on locked memory, even as root")
	flags.StringVar(&config.Host, "host", "", "also run this shell `command` on the host, at 10.77.0.1 on a private link; needs root")
	flags.StringVar((*string)(&config.Until), "until", string(rxe.Both), "with --host, the `side` to wait for: guest, host or both; a failure of either ends the run")
	flags.Var((*share)(&config.Loss), "loss", "with --host, drop this `share` of packets each way, such as 0.01 or 1%")
	return cmd
}

func isCharDevice(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
