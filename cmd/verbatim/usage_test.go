package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestWrongCommandLinesPointToTheFix(t *testing.T) {
	for args, want := range map[string]string{
		"call":                "Usage: verbatim call TARGET [SERVICE/METHOD [JSON...]] [flags]\nSee verbatim call --help",
		"compat a.fbs":        "Usage: verbatim compat OLD.fbs NEW.fbs [flags]\nSee verbatim compat --help",
		"sim incast dcqcn":    "Usage: verbatim sim incast [flags]\nSee verbatim sim incast --help",
		"doctor --jsn":        "unknown flag: --jsn\nSee verbatim doctor --help",
		"sim loss --sender":   "unknown flag: --sender\nSee verbatim sim loss --help",
		"doctor --tls":        "give its TARGET",
		"call --timeout -1s":  "or 0 for no limit\nSee verbatim call --help",
		"rxe run --timeout 5": "or 0 for no limit\nSee verbatim rxe run --help",
		"rxe run --cups 1":    "unknown flag: --cups\nSee verbatim rxe run --help",
	} {
		if got := toolOutput(t, "", strings.Fields(args)...); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", args, got, want)
		}
	}
}

func TestVersionIsTheModules(t *testing.T) {
	info, _ := debug.ReadBuildInfo()
	if got, want := toolOutput(t, "", "--version"), "verbatim version "+cmp.Or(info.Main.Version, "(devel)")+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestManualAndHelpNameRealCommandsAndFlags(t *testing.T) {
	root := newRootCommand()
	texts := make(map[string]string)
	var addHelp func(*cobra.Command)
	addHelp = func(cmd *cobra.Command) {
		cmd.InitDefaultHelpFlag()
		texts[cmd.CommandPath()+" --help"] = cmd.Example
		for _, below := range cmd.Commands() {
			addHelp(below)
		}
	}
	addHelp(root)
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("found no pages:", err)
	}
	for _, page := range slices.Concat(pages, must(filepath.Glob("../../docs/guides/*.md")), []string{"../../README.md"}) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		texts[page] = string(text)
	}

	commandLine := regexp.MustCompile("(?m)(?:^ *|[`\"]|[$|&] |sudo )verbatim ([a-z][^`\"#\n]*)")
	for name, text := range texts {
		for _, line := range commandLine.FindAllStringSubmatch(text, -1) {
			own, _, _ := strings.Cut(line[1]+" ", " -- ")
			cmd, words, err := root.Find(strings.Fields(own))
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			for _, word := range words {
				if flag, ok := strings.CutPrefix(word, "--"); ok && cmd.Flag(flag) == nil {
					t.Errorf("%s: %s has no flag %s", name, cmd.CommandPath(), word)
				}
			}
		}
	}
}
