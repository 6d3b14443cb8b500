package forecast

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, operators string) (*Graph, error) {
	name := filepath.Join(t.TempDir(), "graph.json")
	if err := os.WriteFile(name, []byte("\ufeff{\"operators\": [\r\n"+operators+"]}"), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(name)
}

func TestAPipelineIdlesForItsKnownShare(t *testing.T) {
	free := &Cluster{Flops: 1e12, Memory: math.Inf(1), GPUs: 8}
	for _, m := range []Model{{Pipeline: 1, Microbatches: 3}, {Pipeline: 4, Microbatches: 16}, {Pipeline: 8, Microbatches: 2}} {
		m.Layers, m.Hidden, m.Sequence, m.Batch, m.Tensor, m.Data = 16, 1024, 512, 2, 2, 2
		g, err := m.Graph()
		if err != nil {
			t.Fatal(err)
		}
		timeline, err := free.Run(g)
		if err != nil {
			t.Fatal(err)
		}
		idle := float64(m.Pipeline-1) / float64(m.Microbatches+m.Pipeline-1)
		flops := 72.0 * 1024 * 1024 * 1024 * (1 + 512.0/6/1024) * float64(m.Layers*m.Microbatches) / float64(m.Tensor*m.Pipeline)
		if math.Abs(timeline.Idle-idle) > 1e-9 || math.Abs(timeline.Compute/(flops/1e6)-1) > 1e-9 {
			t.Errorf("%+v: idle for %v, want %v; computes for %v µs, want %v", m, timeline.Idle, idle, timeline.Compute, flops/1e6)
		}
	}
}

func TestACollectiveWaitsForAllItsRanksAndOverlapsComputing(t *testing.T) {
	g, err := load(t, `
		{"name": "last", "ranks": [0], "memory_bytes": 5e6, "after": ["sum"]},
		{"name": "slow", "ranks": [2], "flops": 300e6},
		{"name": "quick", "ranks": [0], "time_us": 100},
		{"name": "sum", "kind": "AllReduce", "ranks": [0, 2], "bytes": 2000, "after": ["slow", "quick"]},
		{"name": "beside", "ranks": [0], "time_us": 210, "after": ["quick"]},
		{"name": "near", "kind": "send", "ranks": [0, 1], "bytes": 10, "after": ["last"]}`)
	if err != nil {
		t.Fatal(err)
	}
	cluster := &Cluster{Flops: 1e12, Memory: 1e12, GPUs: 2, Inside: Cost{1, 0.1}, Network: Cost{10, 0.01}}
	if timeline, err := cluster.Run(g); err != nil || math.Abs(timeline.Step-(300+2*(10+10)+5+2)) > 1e-9 {
		t.Errorf("%+v, %v", timeline, err)
	}
}

func TestBadGraphs(t *testing.T) {
	const a = `{"name": "a", "ranks": [0], "time_us": 1`
	for operators, want := range map[string]string{
		``:                            "from 1 to",
		a + `},`:                      "line 2",
		a + `, "time": 2}`:            `unknown field "time"`,
		a + `},` + a + `}`:            "no other has",
		a + `, "after": ["b"]}`:       "none has that name",
		a + `, "after": ["a"]}`:       "cycle",
		a + `, "kind": "gossip"}`:     "its kind must be",
		a + `, "kind": "allgather"}`:  "give it bytes",
		`{"name": "a", "flops": 1}`:   "needs ranks",
		`{"name": "a", "ranks": [0]}`: "give it time_us",
	} {
		g, err := load(t, operators)
		if err == nil {
			_, err = (&Cluster{Flops: 1, Memory: 1, GPUs: 1}).Run(g)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", operators, err, want)
		}
	}
}

func TestOnlyTheFirstStagesGradientsLengthenAStep(t *testing.T) {
	cluster := &Cluster{Flops: 1e12, Memory: math.Inf(1), GPUs: 2, Network: Cost{Beta: 1e-4}}
	step := func(data int) float64 {
		g, err := Model{Layers: 8, Hidden: 1024, Sequence: 64, Batch: 1, Microbatches: 4, Tensor: 2, Pipeline: 4, Data: data}.Graph()
		if err != nil {
			t.Fatal(err)
		}
		timeline, err := cluster.Run(g)
		if err != nil {
			t.Fatal(err)
		}
		return timeline.Step
	}
	if got, want := step(2)-step(1), 2*12*1024*1024*1e-4; math.Abs(got/want-1) > 1e-6 {
		t.Errorf("two replicas take %v µs longer, want %v", got, want)
	}
}
