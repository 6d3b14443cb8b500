package bench

import (
	"bytes"
	"errors"
	"image/png"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// invented has a result for each measurement of a standard comparison. Verbatim's
// transports are alike, and so are the peers.
func invented() (c Comparison) {
	for _, cfg := range planComparison(Config{}, Standard()) {
		r := Result{Transport: cfg.Transport, Workload: cfg.Workload, P50Micros: 80, P99Micros: 200, CallsPerSecond: 100, GbitPerSecond: 1, BestP50Micros: 2, CPUMicrosPerCall: 50}
		switch {
		case ours(cfg.Transport):
			r.P50Micros, r.P99Micros, r.CallsPerSecond, r.AllocsPerCall = 10, 40, 900, 2
			r.BestP50Micros, r.CPUMicrosPerCall = 7, 60
		case cfg.Transport == udpFloor:
			r.P50Micros, r.CallsPerSecond = 8, 1000
		}
		if cfg.Borrow {
			r.CallsPerSecond, r.AllocsPerCall = 950, 0
		}
		r.OneWay = isUCX(cfg.Transport) && cfg.Callers > 1 || cfg.Stream
		c.Results = append(c.Results, r)
	}
	return c
}

func printed(t *testing.T, c Comparison) string {
	var out strings.Builder
	if err := c.Print(&out); err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(` +`).ReplaceAllString(out.String(), " ")
}

func TestOneComparisonShowsEveryGoal(t *testing.T) {
	c := invented()
	for _, g := range goals {
		for transport := range g.targets {
			if _, ok := g.value(c.Results, transport); !ok {
				t.Errorf("%q is not measured on %s", g.text, transport)
			}
		}
	}
	c.NoUCX = errors.New("install it")
	out := printed(t, c)
	for _, want := range []string{
		"64 B 1 rc 10.00 40.0 0 900 1.00 2.00 60.00 0 1/8.0 9.00×\n",
		"1 MiB 4 ud borrowed 10.00 40.0 0 950 1.00 0.00 60.00 0 1/8.0 9.50×\n",
		"64 B 1 rc beside stream 10.00 40.0 0 900 1.00 2.00 60.00 0 - -\n",
		"64 B 64 ucx one way - - - 100 1.00 - 50.00 0 - 1.00×\n",
		"1 KiB 1 shm protobuf stream - - - 900 1.00 2.00 60.00 0 - 9.00×\n",
		"ucx: not measured: install it\n",
		"best p50 over ucx-shm's 3.50 (≤ 4) met",
		"p50 over the UDP floor's 1.25 (≤ 1.5) met 1.25 (≤ 1.5) met",
		"64 callers rate over grpc-go's 9.00 (≥ 25) MISSED 9.00 (≥ 15) MISSED",
		"16 KiB replies rate over grpc-go's 9.00 (≥ 6) met 9.00 (≥ 4) met 9.00 (≥ 3) met 9.00 (≥ 3) met\n",
		"rate over the UDP floor's 0.95 (≥ 0.8) met 0.95 (≥ 0.8) met",
		"at 1000/s CPU over grpc-go's 1.20 (≤ 1) MISSED",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in\n%s", want, out)
		}
	}
}

func TestGoalsNeedTheirWorkloads(t *testing.T) {
	c := invented()
	c.Results = slices.DeleteFunc(c.Results, func(r Result) bool { return r.Workload != bulk || r.Transport == baseline })
	if out := printed(t, c); strings.Contains(out, "grpc") || !strings.Contains(out, "allocations a call") {
		t.Error(out)
	}
}

func TestPeersGetOnlyTheOptionsThatTheyHave(t *testing.T) {
	cfg := Config{Duration: 1, Controller: "none", Loss: 0.01, TLS: true, Workload: Workload{Borrow: true}}
	for _, one := range planComparison(cfg, Standard()) {
		if err := one.check(); err != nil || !one.TLS || one.Borrow != ours(one.Transport) || (one.Loss > 0) != onDevice(one.Transport) {
			t.Errorf("%+v: %v", one, err)
		}
	}
}

func TestRoundsGiveMediansAndKeepErrors(t *testing.T) {
	rounds := []Result{{P50Micros: 9, CallsPerSecond: 2}, {P50Micros: 1, CallsPerSecond: 90, Errors: 2, FirstError: "lost"}, {P50Micros: 3, CallsPerSecond: 1}}
	if got, want := combine(rounds), (Result{P50Micros: 3, BestP50Micros: 1, CallsPerSecond: 2, Errors: 2, FirstError: "lost"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := combine(rounds[:2]).P50Micros; got != 5 {
		t.Errorf("the median of 9 and 1 is %v", got)
	}
}

func TestPlotHasAPanelForEachWorkload(t *testing.T) {
	const panelWidth, panelHeight = 384, 268
	c := invented()
	c.Results = slices.DeleteFunc(c.Results, func(r Result) bool { return r.Beside == Download }) // one row is not full
	var file bytes.Buffer
	if err := c.Plot(&file); err != nil {
		t.Fatal(err)
	}
	if size, err := png.DecodeConfig(&file); err != nil || size.Width/panelWidth != 3 || size.Height/panelHeight != 7 {
		t.Errorf("%d by %d pixels, %v", size.Width, size.Height, err)
	}
}
