package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSimLoadReportsVictimsApartAndPlotsItsLoads(t *testing.T) {
	plot := filepath.Join(t.TempDir(), "load.png")
	out, err := simulate(t, "load --topology SlimFly --traffic Hotspot --load 10%,0.5 --queuing slim_fly --duration 20us --json --plot", plot)
	var runs []map[string]any
	if err != nil || json.Unmarshal([]byte(out), &runs) != nil || len(runs) != 2 {
		t.Fatalf("%v: %s", err, out)
	}
	for key := range strings.FieldsSeq("accepted_load latency_mean_us latency_p99_us victim_accepted_load victim_latency_mean_us lanes") {
		if _, ok := runs[1][key].(float64); !ok || runs[1]["deadlocked"] != false {
			t.Errorf("no number for %s in %s", key, out)
		}
	}
	if _, err := os.Stat(plot); err != nil {
		t.Error(err)
	}
}

func TestSimCheckPrintsACycle(t *testing.T) {
	out, err := simulate(t, "check --routing d3r --lanes 1,2 --traffic adversarial")
	rows := strings.Split(out, "\n")
	if err != nil || !strings.HasSuffix(rows[1], "false") || !strings.HasSuffix(rows[2], "true") || strings.Count(out, ", lane 0\n") != 6 {
		t.Errorf("%v:\n%s", err, out)
	}
	if out, err := simulate(t, "check --topology bcube --fabric pfc --routing spray --json"); err != nil || !strings.Contains(out, `"deadlock_free":false,"cycle":[{"from"`) {
		t.Errorf("%v: %s", err, out)
	}
}

func TestSimRefusesFabricsThatCannotWork(t *testing.T) {
	for line, want := range map[string]string{
		"load --routing ugal --lanes 2":                        "choose --lanes 3 or more, or add --allow-deadlock",
		"incast --topology torus --fabric pfc":                 "needs 2 lanes on a torus, and pfc has one",
		"load --lanes 16":                                      "InfiniBand",
		"load --routing sasha":                                 "choose --topology kns or torus",
		"load --topology kns --queuing h2lq":                   "choose --topology dragonfly",
		"load --routing ugal --queuing h2lq":                   "--queuing h3lq",
		"load --queuing chads --weights 1:2:4 --lanes 4":       "choose --lanes 6 or more",
		"load --queuing chads --weights 1:1:1:1:1:1:1:1":       "give fewer --weights",
		"load --lanes 15 --port-buffer 8KB":                    "less than a packet",
		"load --topology slim-fly --shape 9:2":                 "an odd prime",
		"load --topology torus --shape 99999:99999":            "smaller --shape",
		"allreduce --topology kns --shape 2:2":                 "needs 32 hosts",
		"all-to-all --topology torus --shape 64:64":            "1024",
		"all-to-all --topology slim-fly --hosts 1000":          "2178 hosts",
		"load --failed-links 5%":                               "fat-tree or leaf-spine",
		"load --topology fat-tree --hosts 2 --failed-links .5": "without a route",
		"load --fail-at 10us":                                  "cannot avoid",
		"load --routing valiant --fabric portfc":               "in advance",
		"load --routing updown --hosts 5000":                   "has tables for",
		"load --traffic shift --shift 72":                      "send to itself",
		"load --traffic random":                                "adversarial, hotspot",
		"load --threshold 4":                                   "without --routing dfar",
		"load --routing dfar --threshold -2":                   "inf or learned",
		"load --cc dcqcn":                                      "means nothing in the scenario load",
		"incast --fabric pfc --lanes 2":                        "without --fabric credit",
		"check --fabric lossy":                                 "nothing to check",
		"check --topology torus --shape 160:160":               "too many routes",
		"check --plot check.png":                               "sends no packets",
	} {
		if _, err := simulate(t, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
