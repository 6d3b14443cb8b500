package main

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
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

func TestBenchAllReducePrintsJSON(t *testing.T) {
	var r allReduceResult
	err := benchAllReduce(t, "--size 12000 --transport tcp --algorithm Ring", &r)
	if err != nil || r.Transport != "tcp" || r.Algorithm != "ring" || r.P50 <= 0 || math.Abs(r.Bus*r.P50-96) > 1e-6 {
		t.Errorf("it measured %+v: %v", r, err)
	}
	t.Setenv("PATH", "")
	var all []allReduceResult
	if err := benchAllReduce(t, "--size 64 --compare --rounds 1", &all); err != nil || len(all) != 1 {
		t.Errorf("without Open MPI it measured %+v: %v", all, err)
	}
}

func TestBenchAllReduceRefusesBadFlags(t *testing.T) {
	for args, word := range map[string]string{"--size 1TiB": "from 0 to", "--algorithm tree": "rabenseifner", "--rounds 2": "--compare"} {
		if err := benchAllReduce(t, args, nil); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s gives %v", args, err)
		}
	}
}
