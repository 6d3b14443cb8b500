package collective

import (
	"slices"
	"strings"
	"testing"
)

// FuzzHydraCommandLine compares controlPort with a search of the arguments, one by one.
func FuzzHydraCommandLine(f *testing.F) {
	f.Add("/usr/bin/hydra_pmi_proxy\x00--control-port\x00node1:40123\x00--rmk\x00user\x00")
	f.Add("--control-port\x00a:1\x00x--control-port\x00b:2\x00--control-port\x00")
	f.Add("")
	f.Fuzz(func(t *testing.T, commandLine string) {
		want, arguments := "", strings.Split(commandLine, "\x00")[1:]
		if i := slices.Index(arguments, "--control-port"); i >= 0 && i+1 < len(arguments) {
			want = arguments[i+1]
		}
		if got := controlPort(commandLine); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
