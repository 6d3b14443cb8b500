package main

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

type allReduceResult struct {
	Transport, Algorithm string
	P50                  float64 `json:"p50_us"`
	Bus                  float64 `json:"bus_gbit_per_s"`
}

func benchAllReduce(t *testing.T, args string, result any) error {
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(t.Output())
	root.SetArgs(strings.Fields("bench allreduce --json --duration 5ms " + args))
	if err := root.ExecuteContext(t.Context()); err != nil {
		return err
	}
	return json.Unmarshal([]byte(out.String()), result)
}

func TestBenchAllReduceGivesBusBandwidth(t *testing.T) {
	for _, algorithm := range []string{"Ring", "switch"} {
		var r allReduceResult
		err := benchAllReduce(t, "--ranks 3 --size 12000 --transport tcp --algorithm "+algorithm, &r)
		if err != nil || r.Algorithm != strings.ToLower(algorithm) || r.P50 <= 0 || math.Abs(r.Bus*r.P50-96*4/3) > 1e-6 {
			t.Errorf("%s: it measured %+v: %v", algorithm, r, err)
		}
	}
}

func TestBenchAllReduceRunsOpenMPI(t *testing.T) {
	testutil.Program(t, "mpicc", "libopenmpi-dev")
	var r []allReduceResult
	err := benchAllReduce(t, "--size 64 --transport shm --compare --rounds 1", &r)
	if err != nil || len(r) != 2 || r[0].Transport != "shm" || r[1].Transport != "openmpi-shm" || r[1].P50 <= 0 {
		t.Errorf("it measured %+v: %v", r, err)
	}
	t.Setenv("PATH", "")
	if err := benchAllReduce(t, "--size 64 --compare --rounds 1", &r); err != nil || len(r) != 1 {
		t.Errorf("without Open MPI it measured %+v: %v", r, err)
	}
}

func TestBenchAllReduceRefusesBadFlags(t *testing.T) {
	for args, word := range map[string]string{
		"--ranks 0": "from 1 to", "--size 6": "multiple of 4", "--size 1TiB": "from 0 to", "--algorithm tree": "rabenseifner",
		"--transport pigeon": "shm", "--rounds 2": "--compare", "--transport tcp --cc swift": "no choice",
	} {
		if err := benchAllReduce(t, args, nil); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s gives %v", args, err)
		}
	}
}
