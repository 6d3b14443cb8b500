package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// explainArguments has cmd, and the commands below it, say which arguments they take.
// Cobra says only how many.
func explainArguments(cmd *cobra.Command) {
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return pointToHelp(cmd, fmt.Errorf("%w\nUsage: %s", err, cmd.UseLine()))
			}
			return nil
		}
	}
	for _, below := range cmd.Commands() {
		explainArguments(below)
	}
}

// pointToHelp adds the fix to a mistake in a command line.
func pointToHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nSee %s --help", err, cmd.CommandPath())
}
