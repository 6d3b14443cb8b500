package forecast

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// FuzzOperators checks that a graph which loads has a cycle, or a forecast whose figures can be printed.
func FuzzOperators(f *testing.F) {
	f.Add(`{"operators":[{"name":"a","ranks":[0,1],"time_us":100,"flops":1e9},{"name":"b","kind":"All-Reduce","ranks":[0,9],"after":["a"],"bytes":1e6}]}`)
	f.Add(`{"operators":[{"name":"a","kind":"send","ranks":[1,0],"after":["a"],"bytes":1}]}`)
	name := filepath.Join(f.TempDir(), "graph.json")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		g, err := Load(name)
		if err != nil {
			return
		}
		cluster := &Cluster{Flops: 1e12, Memory: 1e12, GPUs: 8, Inside: Cost{1, 1e-6}, Network: Cost{5, 1e-4}}
		if step, err := cluster.Run(g); err == nil {
			if _, err := json.Marshal(step); err != nil || step.Step < 0 || step.Idle < 0 || step.Idle > 1 {
				t.Errorf("the step is %+v: %v", step, err)
			}
		}
	})
}
