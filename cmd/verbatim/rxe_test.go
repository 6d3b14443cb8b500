package main

import (
	"errors"
	"runtime"
	"strings"
	"testing"
)

func TestRXERunTellsItsOwnFailuresApart(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("guests need linux/amd64")
	}
	for args, want := range map[string]exitStatus{"-- verbatim-absent": 127, "verbatim-absent --flag": 127, "--loss 0.01 -- true": 125, "--cups 1 -- true": 125} {
		var stderr strings.Builder
		root := newRootCommand()
		root.SetErr(&stderr)
		root.SetArgs(strings.Fields("rxe run " + args))
		if err := root.ExecuteContext(t.Context()); !errors.Is(err, want) || !strings.HasPrefix(stderr.String(), "verbatim: ") {
			t.Errorf("%s: %v, %q", args, err, &stderr)
		}
	}
}

func TestMisspeltRXECommandFails(t *testing.T) {
	if got := toolOutput(t, "", "rxe", "dwn"); !strings.HasPrefix(got, `error: unknown command "dwn"`) {
		t.Errorf("got %q", got)
	}
}
