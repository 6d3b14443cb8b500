package main

import (
	"context"

	"github.com/spf13/cobra"
)

// abandonable returns the result of work or, should ctx end first, leaves it to die
// with the process. It is for reading, parsing and printing, which take no context.
func abandonable(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// interruptible makes a command that has nothing to clean up end on a signal, which
// main turns into the end of its context.
func interruptible(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return abandonable(cmd.Context(), func() error { return run(cmd, args) })
	}
}
