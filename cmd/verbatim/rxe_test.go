package main

import (
	"errors"
	"runtime"
	"strings"
	"testing"
)

func TestGuestSize(t *testing.T) {
	for text, want := range map[string]guestSize{"0": 0, "1000": 1000, "64KiB": 64 << 10, "8MiB": 8 << 20, "2048GiB": 2 << 40, "unlimited": -1} {
		var size guestSize
		if err := size.Set(text); err != nil || size != want || size.String() != text {
			t.Errorf("%s became %d, printed as %v: %v", text, int64(size), &size, err)
		}
	}
	for _, text := range []string{"", "-1", "8M", "1.5GiB", "9999999999GiB"} {
		if new(guestSize).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestRXERunTellsItsOwnFailuresApart(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("guests need linux/amd64")
	}
	for args, want := range map[string]exitStatus{"-- verbatim-absent": 127, "verbatim-absent --flag": 127, "--loss 1 -- true": 125} {
		var stderr strings.Builder
		root := newRootCommand()
		root.SetErr(&stderr)
		root.SetArgs(strings.Fields("rxe run " + args))
		if err := root.ExecuteContext(t.Context()); !errors.Is(err, want) || !strings.HasPrefix(stderr.String(), "verbatim: ") {
			t.Errorf("%s: %v, %q", args, err, &stderr)
		}
	}
}
