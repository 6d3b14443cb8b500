package allreduce

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/rpc/collective"
)

// TestMain stands in for the command, which Run starts again for each rank.
func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != "--"+ChildFlag {
		os.Exit(m.Run())
	}
	if err := RunRank(context.Background(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "verbatim:", err)
		os.Exit(1)
	}
}

func brief() Config {
	return Config{Ranks: 2, Size: 64, Transport: "auto", Duration: 5 * time.Millisecond}
}

func TestRunGivesBusBandwidthAsNCCLTestsDefinesIt(t *testing.T) {
	for _, algorithm := range []collective.Algorithm{collective.Rabenseifner, collective.InNetwork} {
		cfg := brief()
		cfg.Ranks, cfg.Size, cfg.Transport, cfg.Algorithm = 3, 12_000, "TCP", algorithm
		r, err := Run(t.Context(), cfg)
		const kilobits = 96
		if err != nil || r.Algorithm != algorithm.String() || r.Transport != "tcp" || r.Operations < 1 || r.P50Micros <= 0 ||
			r.P99Micros < r.P50Micros || math.Abs(r.BusGbitPerSecond*r.P50Micros-kilobits*4/3) > 1e-6 {
			t.Errorf("%v: it measured %+v: %v", algorithm, r, err)
		}
	}
}

func TestRunReportsTheErrorOfARank(t *testing.T) {
	cfg := brief()
	cfg.Ranks, cfg.CPUProfile = 1, filepath.Join(t.TempDir(), "absent", "cpu")
	if _, err := Run(t.Context(), cfg); err == nil || !strings.HasPrefix(err.Error(), "--cpuprofile: ") {
		t.Errorf("the error is %v", err)
	}
}

func TestABadConfigIsRefused(t *testing.T) {
	for word, change := range map[string]func(*Config){
		"--ranks must be from 1": func(c *Config) { c.Ranks = 0 },
		"multiple of 4":          func(c *Config) { c.Size = 6 },
		"--size must be from 0":  func(c *Config) { c.Size = maxBytes },
		"--duration":             func(c *Config) { c.Duration = 0 },
		"shm":                    func(c *Config) { c.Transport = "pigeon" },
		"no choice":              func(c *Config) { c.Transport, c.Controller = "tcp", "swift" },
	} {
		cfg := brief()
		change(&cfg)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error %v does not say %q", err, word)
		}
	}
	if _, err := Compare(t.Context(), brief(), 0, nil); err == nil || !strings.Contains(err.Error(), "--rounds") {
		t.Errorf("no rounds give %v", err)
	}
}

func TestCompareRunsOpenMPIOnTheSamePath(t *testing.T) {
	testutil.Program(t, "mpicc", "libopenmpi-dev")
	r, err := Compare(t.Context(), brief(), 1, func(why error) { t.Error(why) })
	if err != nil || len(r) != 2 || r[0].Transport != "auto" || r[1].Transport != "openmpi-shm" || r[1].Size != 64 || r[1].P50Micros <= 0 {
		t.Errorf("it measured %+v: %v", r, err)
	}
}

func TestPrintGivesATableAndTheRatio(t *testing.T) {
	ours := Result{Transport: "shm", Algorithm: "ring", Ranks: 2, Size: 1 << 20, AllocsPerOperation: new(0.0)}
	theirs := Result{Transport: "openmpi-shm", Algorithm: "default", Ranks: 2, Size: 1 << 20}
	ours.setTimes(100, 150)
	theirs.setTimes(400, 500)
	var out strings.Builder
	err := Print(&out, []Result{ours, theirs})
	const want = "2 1.0 MiB shm ring 100.00 150.0 83.89 0.00 2 1.0 MiB openmpi-shm default 400.00 500.0 20.97 - Verbatim takes 0.25 of Open MPI's time"
	if err != nil || !strings.HasSuffix(strings.Join(strings.Fields(out.String()), " "), want) {
		t.Errorf("it printed %q: %v", &out, err)
	}
}
