package report

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/sim"
)

func runOf(r sim.Result, settings ...Setting) Run {
	r.Scenario, r.Model = "incast", "packet"
	return Run{&r, settings}
}

// table returns the lines, with one space between their cells.
func table(t *testing.T, overSeeds bool, runs ...Run) (lines []string) {
	t.Helper()
	var out strings.Builder
	if err := Table(&out, runs, overSeeds); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(out.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

func TestAMeanLeavesOutSeedsWithoutTheMeasureButNotCountsOfZero(t *testing.T) {
	lines := table(t, true,
		runOf(sim.Result{Goodput: 10, Jain: new(0.9), Timeouts: 4}, Setting{"seed", "1"}),
		runOf(sim.Result{Goodput: 20}, Setting{"seed", "2"}))
	if lines[1] != "goodput Gb/s jain queue KB p99 KB pauses drops timeouts" || lines[2] != "15.00 ±7.07 0.900 0.0 0.0 0 0 2" {
		t.Error(lines)
	}
}

func TestAWarningNamesItsRunsUnlessItIsAboutAll(t *testing.T) {
	var runs []Run
	for _, controller := range []string{"swift", "hpcc"} {
		for _, senders := range []string{"1", "2"} {
			runs = append(runs, runOf(sim.Result{Warnings: []string{"all"}}, Setting{"cc", controller}, Setting{"senders", senders}))
		}
	}
	for i, text := range []string{"diagonal", "", "hpcc", "hpcc"} {
		if text != "" {
			runs[i].Warnings = append(runs[i].Warnings, text)
		}
	}
	runs[3].Warnings = append(runs[3].Warnings, "diagonal")
	got := strings.Join(table(t, false, runs...)[6:], "\n")
	if got != "warning: all\nwarning: diagonal (cc swift, senders 1; cc hpcc, senders 2)\nwarning: hpcc (cc hpcc)" {
		t.Error(got)
	}
}

func TestCSVHasALineForEachFlowAfterItsSettings(t *testing.T) {
	flow := sim.Message{From: 1, To: 2, Controller: "swift", Size: 100, Start: 1500, Latency: time.Millisecond, Slowdown: 2}
	var out strings.Builder
	err := CSV(&out, []Run{runOf(sim.Result{Trace: sim.Trace{Messages: []sim.Message{flow}}}, Setting{"workload", `a "b".txt`})})
	const want = "workload,flow,from,to,class,bytes,start_us,fct_us,slowdown,finished\n" + `"a ""b"".txt",0,1,2,swift,100,1.5,1000,2.0000,false` + "\n"
	if err != nil || out.String() != want {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestASweepOfResultsThatRoundToZeroIsDrawn(t *testing.T) {
	tiny := sim.Result{Algorithm: "ring"}
	if err := Sweep(io.Discard, []Run{runOf(tiny, Setting{"size", "1"}), runOf(tiny, Setting{"size", "2"})}, "size"); err != nil {
		t.Error(err)
	}
}

func TestSlowdownsAreBinnedBySize(t *testing.T) {
	points := bySize([]sim.Message{{Size: 900, Slowdown: 7}, {Size: 10, Slowdown: 2}, {Size: 10, Slowdown: 4}})
	if len(points) != 2 || points[0].X != 10 || points[0].Y != 3 || points[1].X != 900 || points[1].Y != 7 {
		t.Error(points)
	}
}
