// Verbatim converts messages, checks schemas and calls servers. It also diagnoses
// machines, measures, simulates fabrics, and runs a switch or Soft-RoCE.
//
//	go install github.com/verbatim-rpc/verbatim/cmd/verbatim@latest
//	verbatim --help
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
)

// exitStatus ends the program with a status and no message of its own.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// The docs write some scenarios with capitals, such as BCube.
func init() { cobra.EnableCaseInsensitive = true }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "verbatim:", terminal.Lines(err.Error())) // it may quote a peer
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "verbatim",
		Short:         "Tools for Verbatim, an RPC framework over RDMA",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newBenchCommand(), newCallCommand(), newCompatCommand(), newDecodeCommand(), newDiagnoseCommand(), newDoctorCommand(),
		newEncodeCommand(), newPathsCommand(), newRXECommand(), newSimCommand(), newSwitchCommand(),
	)
	root.SetFlagErrorFunc(pointToHelp)
	explainArguments(root)
	return root
}

// version is that of the module, which the go command records.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
