package cc

import (
	"os"
	"strings"
	"testing"
)

// paramNamesOf asks a controller for its parameters, as a user would.
func paramNamesOf(t *testing.T, controller string) []string {
	t.Helper()
	_, err := create(controller, "help=")
	if err == nil {
		t.Fatalf("%s accepts an unknown parameter", controller)
	}
	_, names, found := strings.Cut(err.Error(), `has no parameter "help"; it has `)
	if !found {
		t.Fatalf("the error lists no parameters: %v", err)
	}
	return strings.Split(names, ", ")
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]float64{
		"2000": 2, "2000B": 2, "200KB": 200, "0.5MB": 500, "2KiB": 2.048, "0.5MiB": 524.288, "10k": 10, "4pkt": 4,
		"1GiB": 1000, // the path's bound
	} {
		start(t, "swift", "initial_window="+text).wantWindow(text, want)
	}
	for text, want := range map[string]Rate{
		"8000bps": 1000, "8Kbps": 1000, "40Mbps": 5e6, "2.5Gbps": 312.5e6, "1Tbps": 125e9,
		"40MBps": 40e6, "10gbit": 1.25e9,
	} {
		start(t, "dcqcn", "line_rate="+text).wantRate(text, want)
	}
}

func TestEveryParameterRefusesNonsense(t *testing.T) {
	for _, controller := range builtIn {
		for _, name := range paramNamesOf(t, controller) {
			for _, value := range []string{
				"", "fast", "NaN", "NaNpkt", "Inf", "InfGbps", "-1", "-1ns", "-1pkt", "-1Mbps", "1e999", "1e300pkt",
				"99999999999999999999", "1000h", "3furlongs", "pkt", strings.Repeat("9", 1000),
			} {
				_, err := create(controller, name+"="+value)
				if err == nil || !strings.Contains(err.Error(), name+" must be ") || len(err.Error()) > 200 {
					t.Errorf("%s with %s=%.20s: got %v, want a short error that says what is valid", controller, name, value, err)
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct{ controller, params, want string }{
		{"swift", "base_target=50", `the controller swift: base_target must be a duration from 1ns to 1m, such as 50us, not "50"`},
		{"dcqcn", "rate_ai=40", `rate_ai must be a rate from 1Kbps to 100Tbps, such as 40Mbps`},
		{"dcqcn", "rate_ai=40MBPS", `rate_ai must be a rate`},
		{"dctcp", "g=0", `g must be a number from 0.0001 to 1`},
		{"dctcp", "line_rate=1Gbps", `has no parameter "line_rate"; it has ai, backlog, g, `},
		{"swift", "min_window=8pkt max_window=4pkt", "min_window must be less than max_window"},
		{"swift", "fs_min_window=100pkt", "fs_min_window must be less than fs_max_window"},
		{"timely", "t_low=1ms t_high=50us", "t_low must be less than t_high"},
		{"timely", "min_rate=2Gbps line_rate=1Gbps", "min_rate must be less than line_rate"},
		{"swift", "reserve=yes", "reserve must be on or off"},
		{"swift", "reserve=on reserve_chain=0", "reserve_chain must be a size"},
		{"swift", "speculative=4pkt", `has no parameter "speculative"`},
		{"pcrp", "reserve=off", "cannot work without reservations"},
		{"udmp", "paths=65", "paths must be a whole number from 1 to 64"},
		{"none", "ai=1pkt", "has no parameters"},
	} {
		if _, err := create(test.controller, test.params); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s with %s: got %v, want %q", test.controller, test.params, err, test.want)
		}
	}
}

func TestManualHasEveryParameter(t *testing.T) {
	manual, err := os.ReadFile("../docs/controllers.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, controller := range builtIn {
		for _, name := range paramNamesOf(t, controller) {
			if !strings.Contains(string(manual), "| `"+name+"` |") {
				t.Errorf("no row for %s's %s", controller, name)
			}
		}
	}
}
