package main

import (
	"bytes"
	"encoding/json"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

func simulate(t *testing.T, line string, more ...string) (string, error) {
	t.Helper()
	var out, progress strings.Builder
	root := newRootCommand()
	root.SetArgs(append(strings.Fields("sim "+line), more...))
	root.SetOut(&out)
	root.SetErr(&progress)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestSimJSON(t *testing.T) {
	const common = "goodput_gbps queue_mean_bytes queue_p99_bytes pauses drops retransmitted_packets "
	for line, keys := range map[string]string{
		"incast --senders 2":                  common + "jain utilisation",
		"victim --cc none":                    common + "victim_gbps",
		"workload --hosts 2 --workload calls": common + "slowdown_mean slowdown_p99",
	} {
		out, err := simulate(t, line+" --duration 500us --json")
		var object map[string]any
		if err != nil || json.Unmarshal([]byte(out), &object) != nil {
			t.Fatalf("%s: %v: %s", line, err, out)
		}
		for key := range strings.FieldsSeq(keys) {
			if _, ok := object[key].(float64); !ok {
				t.Errorf("%s: no number for %s in %s", line, key, out)
			}
		}
	}
}

func TestSimComparesLists(t *testing.T) {
	const line = "incast --cc dcqcn,swift --senders 1,2 --rate 1Gbps --duration 1ms --param dcqcn.g=0.5"
	table, err := simulate(t, line)
	table, _, _ = strings.Cut(table, "warning:")
	if rows := strings.Split(strings.TrimSpace(table), "\n"); err != nil || len(rows) != 6 ||
		!strings.HasPrefix(strings.Join(strings.Fields(rows[4]), " "), "swift 1 ") {
		t.Errorf("%v:\n%s", err, table)
	}
	out, _ := simulate(t, line+" --json")
	var runs []struct {
		Settings map[string]string
		Params   map[string]string `json:"cc_params"`
	}
	if json.Unmarshal([]byte(out), &runs) != nil || len(runs) != 4 || runs[3].Settings["senders"] != "2" ||
		runs[0].Params["g"] != "0.5" || runs[2].Params["g"] != "" {
		t.Error(out)
	}
}

func TestSimGivesTheSameBytesTwice(t *testing.T) {
	dir := t.TempDir()
	sizes, plot := filepath.Join(dir, "sizes.txt"), filepath.Join(dir, "plot.png")
	if err := os.WriteFile(sizes, []byte("0 0\n1000 60\n50000 100\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var outputs [2]string
	for i := range outputs {
		out, err := simulate(t, "hotspot --cc none,hpcc --duration 200us --seed 7 --json", "--workload", sizes, "--plot", plot)
		image, _ := os.ReadFile(plot)
		if _, bad := png.DecodeConfig(bytes.NewReader(image)); err != nil || bad != nil {
			t.Fatal(err, bad)
		}
		outputs[i] = out + string(image)
	}
	if outputs[0] != outputs[1] {
		t.Error("the two differ")
	}
}

func TestSimSaysHowItReadAWorkload(t *testing.T) {
	for text, want := range map[string]string{
		"1 1 0\n3 1 1\n":        "(mean 2920 B), sizes read in units of 1460 B",
		"450\n100 0.5\n500 1\n": "its mean is 450 B, and its rows give 300 B",
	} {
		sizes := filepath.Join(t.TempDir(), "sizes.txt")
		if err := os.WriteFile(sizes, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if out, err := simulate(t, "hotspot --duration 20us", "--workload", sizes); err != nil || !strings.Contains(out, want) {
			t.Errorf("%q: %v, want %q in:\n%s", text, err, want, out)
		}
	}
}

func TestSimPlotsARunInWhichNothingArrives(t *testing.T) {
	if _, err := simulate(t, "hotspot --duration 10us --load 0.001", "--plot", filepath.Join(t.TempDir(), "plot.png")); err != nil {
		t.Error(err)
	}
}

func TestSimTakesSettingsAsPeopleTypeThem(t *testing.T) {
	for plain, typed := range map[string][]string{
		"incast --rate 10Gbps":                           {"incast --rate 1.25GB/s", "incast --rate 1250MBps", "incast --rate 10gbit", "Incast --rate 10G"},
		"incast --buffer 8200000":                        {"incast --buffer 8.2M", "incast --buffer 8200kB"},
		"incast --mtu 4096":                              {"incast --mtu 4KiB"},
		"incast --topology fat-tree":                     {"incast --topology FatTree --fabric PFC --routing ECMP --transport RC"},
		"incast --cc hpcc --recovery irn --param ai=100": {"incast --cc HPCC --recovery IRN --param HPCC.ai=100"},
		"replicate --mode fanout":                        {"replicate --mode fan-out"},
		"hotspot --workload calls":                       {"hotspot --workload Calls"},
		"longhaul --distance 2":                          {"longhaul --distance 2KM"},
	} {
		const brief = " --duration 50us --json"
		want, err := simulate(t, plain+brief)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range typed {
			if got, err := simulate(t, line+brief); got != want {
				t.Errorf("%s gave %s, %v; %s gave %s", line, got, err, plain, want)
			}
		}
	}
}

func TestSimRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"outcast --cc swift":                               "choose one of incast, victim",
		"incast --cc reno":                                 "swift",
		"incast --fabric pfc,infiniband":                   "lossy, ndp, pfc",
		"incast --senders 0":                               "--senders must be from 1",
		"incast --rate 40":                                 "such as 100Gbps",
		"incast --rate 10GBPS":                             "in bytes",
		"incast --buffer 12Mb":                             "may mean bits",
		"incast --loss 5":                                  "--loss must be from 0 to 0.9",
		"incast --buffer 100":                              "four packets",
		"incast --mtu 1000":                                "1024",
		"incast --load 0.5":                                "means nothing in the scenario incast",
		"incast --param gain=1":                            `no parameter "gain"`,
		"incast --param hpcc.ai=80":                        "which --cc does not name",
		"incast --fail-at 1ms":                             "a star has none",
		"incast --plot rates.svg":                          "rates.png",
		"workload --workload absent.txt":                   "not mixed, calls or small",
		"incast --spines 2,4":                              "without --topology leaf-spine",
		"incast --distance 80km":                           "without --topology dumbbell",
		"multipath --reroute 1us":                          "without --fail-at",
		"replicate --transport ud":                         "without --mode fanout",
		"bcube --hosts 16384":                              "4096 servers",
		"hotspot --workload-form cdf":                      "without --workload",
		"incast --topology mesh":                           "no file, and none of astral",
		"incast --cc swift+swift":                          "names swift twice",
		"incast --cc swift:0+dcqcn":                        "share must be",
		"incast --csv flows.csv":                           "give them a --size",
		"incast --seed 2 --seeds 3":                        "drop it, or --seed",
		"incast --model flow --cc swift":                   "without --model packet",
		"incast --plot-by cc --plot a.png":                 "needs a list",
		"incast --inside-rate 1Tbps":                       "without --topology rail-only",
		"tenants --model flow":                             "choose --model packet",
		"tenants --weights 1:0":                            "--weights must be",
		"all-to-all --hosts 5000":                          "from 2 to 1024",
		"replay":                                           "--traffic",
		"allreduce --algorithm switch --topology fat-tree": "one switch of a star",
		"allreduce --algorithm rail --hosts 12":            "whole servers",
		"allreduce --model flow --load 0.5":                "idle fabric",
		"allreduce --hosts 300000":                         "--hosts must be",
		"forecast --layers 30":                             "multiple of --pipeline",
		"forecast --graph a.json --layers 4":               "nothing with --graph",
		"replicate --recovery irn":                         "choose gbn",
	} {
		if _, err := simulate(t, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", line, err, want)
		}
	}
}

func TestSimWarnsOfResultsThatMislead(t *testing.T) {
	for line, want := range map[string]string{
		"incast --senders 1 --duration 10us,400us":           "lengthen --duration (duration 10µs)\n",
		"hotspot --duration 10us":                            "messages were offered",
		"multipath --duration 10us --fail-at 1ms":            "--fail-at is not within",
		"multipath --duration 10us --cc udmp --recovery gbn": "udmp kept to one path",
		"incast --duration 50us --buffer 10KB":               "pfc dropped packets",
		"incast --duration 1ms --rate 10Mbps --json":         `"utilisation":1,`,
	} {
		if out, err := simulate(t, line); err != nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, want %q in:\n%s", line, err, want, out)
		}
	}
}

func TestSimShowsProgressOnlyWhenItIsLong(t *testing.T) {
	for wait, shows := range map[time.Duration]bool{-time.Hour: true, time.Hour: false} {
		var out strings.Builder
		p := simProgress{out: &out, showAt: time.Now().Add(wait)}
		p.set(0.5)
		p.finish()
		if strings.Contains(out.String(), "50%") != shows {
			t.Errorf("with %v to go it wrote %q", wait, &out)
		}
	}
}

func TestSimAllReduceGivesEachAlgorithmItsTopology(t *testing.T) {
	plot := filepath.Join(t.TempDir(), "plot.png")
	out, err := simulate(t, "allreduce --algorithm ring,rabenseifner,switch,rail --size 64KiB --hosts 16 --json", "--plot", plot)
	var runs []struct {
		Topology string
		Time     float64 `json:"time_us"`
		Bus      float64 `json:"bus_gbps"`
	}
	if err != nil || json.Unmarshal([]byte(out), &runs) != nil || len(runs) != 4 || runs[2].Topology != "star" || runs[3].Topology != "rail-only" {
		t.Fatal(err, out)
	}
	for _, r := range runs {
		if want := 8 * 65536 / r.Time / 1000 * 2 * 15 / 16; math.Abs(r.Bus/want-1) > 0.001 {
			t.Errorf("%+v, want a bus bandwidth of %v", r, want)
		}
	}
}

func TestSimReportsClassesApartAndSeedsTogether(t *testing.T) {
	out, err := simulate(t, "hotspot --cc DCQCN:3+Swift --param swift.ai=2pkt --duration 200us --seeds 2")
	rows := strings.Split(strings.Join(strings.FieldsFunc(out, func(r rune) bool { return r == ' ' }), " "), "\n ")
	if err != nil || len(rows) < 5 || !strings.HasPrefix(rows[3], "dcqcn ") || !strings.HasPrefix(rows[4], "swift ") || !strings.Contains(rows[4], "±") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestSimReplaysItsOwnCSV(t *testing.T) {
	first, second := filepath.Join(t.TempDir(), "first.csv"), filepath.Join(t.TempDir(), "second.csv")
	_, err := simulate(t, "incast --size 100KB --stagger 1500ns --cc none", "--csv", first)
	if err == nil {
		_, err = simulate(t, "replay --topology star --rate 40Gbps --cc none", "--traffic", first, "--csv", second)
	}
	written, _ := os.ReadFile(first)
	replayed, _ := os.ReadFile(second)
	if err != nil || !bytes.Equal(written, replayed) || !strings.Contains(string(written), "\n3,3,4,none,100000,4.5,") {
		t.Errorf("%v:\n%s\n%s", err, written, replayed)
	}
}

func TestSimForecastWritesATrace(t *testing.T) {
	if heap.Poisons {
		t.Skip("its packet runs take long under the race detector")
	}
	name := filepath.Join(t.TempDir(), "step.json")
	out, err := simulate(t, "forecast --layers 4 --microbatches 4 --json", "--trace", name)
	var r struct {
		Step     float64 `json:"step_us"`
		MaxError float64 `json:"error_max"`
	}
	var trace struct{ TraceEvents []struct{ Ts, Dur float64 } }
	text, _ := os.ReadFile(name)
	if err != nil || json.Unmarshal([]byte(out), &r) != nil || json.Unmarshal(text, &trace) != nil || r.MaxError == 0 || r.MaxError > 0.1 {
		t.Fatal(err, out)
	}
	var end float64
	for _, e := range trace.TraceEvents {
		end = max(end, e.Ts+e.Dur)
	}
	if end == 0 || math.Abs(end-r.Step) > 1 {
		t.Errorf("the trace ends at %v µs, and the step at %v", end, r.Step)
	}
}
