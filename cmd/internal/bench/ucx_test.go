package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestUCXAnswers(t *testing.T) {
	if _, err := exec.LookPath(ucxProgram); err != nil {
		t.Skip("ucx-utils is not installed")
	}
	for _, transport := range []string{ucx, ucxShm} {
		for _, w := range []Workload{latency, callRate} {
			r, err := Run(t.Context(), Config{Transport: transport, Workload: w, Duration: time.Microsecond})
			if err != nil || r.CallsPerSecond <= 0 || r.OneWay != (w == callRate) || (r.P50Micros > 0) == r.OneWay {
				t.Errorf("%+v, %v", r, err)
			}
		}
	}
}

// fakeUCX puts a script in the tool's place.
func fakeUCX(t *testing.T, script string) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if err := os.WriteFile(filepath.Join(dir, ucxProgram), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
}

func TestUCXHalvesAreMadeRoundTrips(t *testing.T) {
	fakeUCX(t, `echo iterations,percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
case "$*" in
*"-R 99") echo 16,20.000,1,1,1,1,1,1 ;;
*) echo 16,7.000,1,1,1,1,1,100000 ;;
esac`)
	r, err := Run(t.Context(), Config{Transport: ucx, Workload: latency, Duration: time.Second})
	if err != nil || r.P50Micros != 14 || r.P99Micros != 40 || r.CallsPerSecond != 50000 || r.Calls != 25000 {
		t.Errorf("%+v, %v", r, err)
	}
}

func TestUCXGetsItsBestSharedMemoryTransport(t *testing.T) {
	for _, fastest := range []string{"sm", "posix"} {
		fakeUCX(t, `if [ $UCX_TLS = `+fastest+` ]; then echo 16,1,1,1,1,1,1,20; else echo 16,1,1,1,1,1,1,10; fi`)
		r, err := Run(t.Context(), Config{Transport: ucxShm, Workload: bulk, Duration: time.Second})
		if err != nil || r.CallsPerSecond != 20 || r.Connection != "UCX_TLS="+fastest {
			t.Errorf("%+v, %v", r, err)
		}
	}
}

func TestUCXTroubleIsNamed(t *testing.T) {
	cfg := Config{Transport: ucx, Workload: latency, Duration: time.Second}
	for script, want := range map[string]string{"echo no device; exit 1": "no device", "echo hello": "no figures"} {
		fakeUCX(t, script)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
	t.Setenv("PATH", "")
	if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "ucx-utils") {
		t.Errorf("got %v, want the package's name", err)
	}
}
