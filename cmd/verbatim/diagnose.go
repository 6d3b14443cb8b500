package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/diagnose"
	"github.com/verbatim-rpc/verbatim/cmd/internal/terminal"
	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
)

type diagnoseFlags struct {
	reader diagnose.Reader
	slow   time.Duration
	json   bool
	tls    clientTLSFlags
}

func newDiagnoseCommand() *cobra.Command {
	var f diagnoseFlags
	cmd := &cobra.Command{
		Use:   "diagnose URL...",
		Short: "Say why the calls or collectives of running processes are slow",
		Long: `Reads the page of package rpc/debug from each process, joins what they show, and
names the likely cause with its evidence, or says that it does not know. Give the
URLs of all the processes that may be involved. HOST:PORT alone stands for
http://HOST:PORT/debug/verbatim/.

To check a machine's devices and settings instead, use verbatim doctor.`,
		Example: `  verbatim diagnose client:6060 server:6060
  verbatim diagnose --json --slow 1ms http://node{0..7}:6060/debug/verbatim/`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.DurationVar(&f.slow, "slow", diagnosis.DefaultSlow, "the mean wait from which calls are slow; a single wait is from 20 times that")
	flags.DurationVar(&f.reader.Watch, "watch", time.Second, "how long to count packets for")
	flags.DurationVar(&f.reader.Timeout, "timeout", 3*time.Second, "how long a process may take to answer before it counts as frozen")
	flags.BoolVar(&f.json, "json", false, "print the findings as JSON")
	f.tls.addTo(cmd)
	return cmd
}

func (f *diagnoseFlags) run(cmd *cobra.Command, args []string) (err error) {
	switch {
	case f.slow <= 0 || f.slow > time.Hour:
		return errors.New("--slow must be above 0, and at most 1h")
	case f.reader.Watch < 0:
		return errors.New("--watch cannot be negative")
	case f.reader.Timeout < 2*time.Second:
		return errors.New("--timeout must be at least 2s, since a page waits up to a second for its peers")
	}
	if f.reader.TLS, err = f.tls.config(); err != nil {
		return err
	}
	sources, failures, err := f.reader.Read(cmd.Context(), args)
	if err != nil {
		return err
	}
	for _, failure := range failures {
		fmt.Fprintln(cmd.ErrOrStderr(), "verbatim: cannot read", terminal.Line(failure.Error()))
	}
	if len(failures) == len(sources) {
		return exitStatus(1)
	}
	report := diagnosis.Analyse(diagnosis.Input{Sources: sources, Slow: f.slow})
	if f.json {
		return terminal.WriteJSON(cmd.OutOrStdout(), report)
	}
	return diagnose.Print(cmd.OutOrStdout(), report)
}
