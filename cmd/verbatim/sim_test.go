package main

import (
	"bytes"
	"encoding/json"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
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
		"outcast --cc swift":             "choose one of incast, victim",
		"incast --cc reno":               "swift",
		"incast --fabric pfc,infiniband": "bifrost, lossy, pfc",
		"incast --senders 0":             "--senders must be from 1",
		"incast --rate 40":               "such as 100Gbps",
		"incast --rate 10GBPS":           "in bytes",
		"incast --buffer 12Mb":           "may mean bits",
		"incast --loss 5":                "--loss must be from 0 to 0.9",
		"incast --buffer 100":            "four packets",
		"incast --mtu 1000":              "1024",
		"incast --load 0.5":              "means nothing in the scenario incast",
		"incast --param gain=1":          `no parameter "gain"`,
		"incast --param hpcc.ai=80":      "which --cc does not name",
		"incast --fail-at 1ms":           "a star has none",
		"incast --plot rates.svg":        "rates.png",
		"workload --workload absent.txt": "neither mixed nor calls",
		"incast --spines 2,4":            "without --topology leaf-spine",
		"incast --distance 80km":         "without --topology dumbbell",
		"multipath --reroute 1us":        "without --fail-at",
		"replicate --transport ud":       "without --mode fanout",
		"bcube --hosts 16384":            "4096 servers",
		"hotspot --workload-form cdf":    "without --workload",
		"replicate --recovery irn":       "choose gbn",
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
