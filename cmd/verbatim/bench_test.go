package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench"
)

// The benchmark starts its server by running its own executable, here the test's.
func TestMain(m *testing.M) {
	bench.HeapSize = 1 << 20
	if len(os.Args) > 1 && os.Args[1] == "bench" {
		main()
		return
	}
	os.Exit(m.Run())
}

// must is for steps that a test is not about.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func runBench(t *testing.T, args string, result any) {
	t.Helper()
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(t.Output())
	root.SetArgs(strings.Fields("bench --json --duration 20ms " + args))
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(out.String()), result); err != nil {
		t.Fatal(err)
	}
}

func TestBenchPrintsItsKeys(t *testing.T) {
	var result map[string]any
	runBench(t, "--transport rc --size 1KiB --callers 2 --borrow --connections 2 --pollers 2", &result)
	for key, positive := range map[string]bool{
		"p50_us": true, "p99_us": true, "calls_per_s": true, "gbit_per_s": true, "cpu_us_per_call": true, "allocs_per_call": false, "errors": false,
	} {
		if v, ok := result[key].(float64); !ok || positive && v <= 0 {
			t.Errorf("%s is %v", key, result[key])
		}
	}
	if result["size"] != 1024.0 || result["errors"] != 0.0 || result["connections"] != 2.0 {
		t.Errorf("got %v", result)
	}
}

func TestBenchNamesItsWorkloadInItsKeys(t *testing.T) {
	for args, want := range map[string]map[string]any{
		"--transport shm --async --deadline --reply-size 1KiB": {"async": true, "deadline": true, "reply_size": 1024.0},
		"--transport grpc --stream --protobuf":                 {"stream": true, "protobuf": true},
		"--transport auto --rate 500":                          {"rate": 500.0},
	} {
		var result map[string]any
		runBench(t, args, &result)
		for key, value := range want {
			if result[key] != value {
				t.Errorf("with %s, %s is %v", args, key, result[key])
			}
		}
	}
}

func TestBenchWritesProfilesAndAPlot(t *testing.T) {
	t.Chdir(t.TempDir())
	runBench(t, "--cpuprofile cpu --plot latency.png", new(any))
	const gzip = "\x1f\x8b"
	for name, magic := range map[string]string{"cpu": gzip, "cpu.server": gzip, "latency.png": "\x89PNG"} {
		if data, err := os.ReadFile(name); err != nil || !strings.HasPrefix(string(data), magic) {
			t.Errorf("%s starts with %.4q: %v", name, data, err)
		}
	}
}

func TestBenchComparesEverySystem(t *testing.T) {
	t.Setenv("PATH", "") // UCX has its own test
	var results []struct{ Transport string }
	runBench(t, "--compare --size 64 --rounds 2", &results)
	var names []string
	for _, r := range results {
		names = append(names, r.Transport)
	}
	if got, want := strings.Join(names, " "), "shm tcp rc ud grpc netrpc socket udp"; got != want {
		t.Errorf("measured %s, want %s", got, want)
	}
}
