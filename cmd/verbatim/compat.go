package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/verbatim-rpc/verbatim/cmd/internal/compat"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
)

type compatFlags struct {
	loader schema.Loader
	strict bool
}

func newCompatCommand() *cobra.Command {
	var f compatFlags
	cmd := &cobra.Command{
		Use:   "compat OLD.fbs NEW.fbs",
		Short: "Check that a changed schema still works with the old one",
		Long: `Prints each change that keeps programs built from one schema from understanding
programs built from the other, and then fails. A change that is safe on some
condition, or that affects only code and JSON, is a warning.`,
		Example: `  git show main:kv.fbs > old.fbs && verbatim compat old.fbs kv.fbs`,
		Args:    cobra.ExactArgs(2),
		RunE:    interruptible(f.run),
	}
	addIncludeFlag(cmd, &f.loader)
	cmd.Flags().BoolVar(&f.strict, "strict", false, "fail on warnings too")
	return cmd
}

func (f *compatFlags) run(cmd *cobra.Command, args []string) error {
	was, err := f.loader.Load(args[0])
	if err != nil {
		return err
	}
	// A failed "git show > old.fbs" leaves an empty file, which anything would match.
	if !slices.ContainsFunc(was.Files, func(f *schema.File) bool { return len(f.Tables)+len(f.Structs)+len(f.Enums) > 0 }) {
		return fmt.Errorf("%s defines no type, so there is nothing to compare; check that it is the old schema", args[0])
	}
	is, err := f.loader.Load(args[1])
	if err != nil {
		return err
	}
	failed := false
	for _, change := range compat.Compare(was, is) {
		fmt.Fprintln(cmd.OutOrStdout(), change)
		failed = failed || change.Breaking || f.strict
	}
	if failed {
		return exitStatus(1)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is compatible with %s\n", args[1], args[0])
	return err
}
