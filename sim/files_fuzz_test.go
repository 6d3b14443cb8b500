package sim

import (
	"os"
	"path/filepath"
	"testing"
)

// fuzzFile calls check with a file that holds each input.
func fuzzFile(f *testing.F, check func(t *testing.T, name string), seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	name := filepath.Join(f.TempDir(), "input.txt")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		check(t, name)
	})
}

// FuzzTraffic checks that each flow of a file joins two of its hosts, and has a size and a start.
func FuzzTraffic(f *testing.F) {
	fuzzFile(f, func(t *testing.T, name string) {
		traffic, err := LoadTraffic(name, "")
		if err != nil {
			return
		}
		if len(traffic.flows) == 0 || traffic.nodes > maxHosts {
			t.Errorf("%d flows among %d hosts", len(traffic.flows), traffic.nodes)
		}
		for _, flow := range traffic.flows {
			if flow.from == flow.to || min(flow.from, flow.to) < 0 || max(flow.from, flow.to) >= traffic.nodes || flow.size < 1 || flow.start < 0 {
				t.Errorf("among %d hosts it has %+v", traffic.nodes, flow)
			}
		}
	},
		"from,to,bytes,start_us\n0,5,2000000,12.5\n", "2\n2 1 3 100 2000000 2.0\n0 1 3 2e3 2.5\n",
		"Nodes 8\nConnections 2\nTriggers 1\n0->5 id 1 start 0 size 2000000 send_done_trigger 1\n5->0 id 2 trigger 1 size 9 prio 1\ntrigger id 1 barrier count 1\n")
}

// FuzzWiring checks that a topology has hosts, and that each of its cables joins two of its nodes.
func FuzzWiring(f *testing.F) {
	fuzzFile(f, func(t *testing.T, name string) {
		w, err := LoadWiring(name)
		if err != nil {
			return
		}
		if len(w.nodes) < 2 || !(w.hostRate > 0) {
			t.Errorf("it has %d hosts, at %v", len(w.nodes), w.hostRate)
		}
		for _, c := range w.cables {
			if c.A == c.B || min(c.A, c.B) < 0 || max(c.A, c.B) >= len(w.isSwitch) || !(c.Rate > 0) || c.Delay < 0 {
				t.Errorf("among %d nodes it has %+v", len(w.isSwitch), c)
			}
		}
	},
		"4 1 3\n0\n0 1 100Gbps 0.001ms 0\n0 2 100Gbps 1000ns 0\n0 3 25Gbps 1us 0.0001\n",
		"Nodes 4\nTiers 2\nPodsize 4\nTier 0\nRadix_Down 2\nRadix_Up 2\nDownlink_speed_Gbps 100\nDownlink_Latency_ns 1000\n"+
			"Tier 1\nRadix_Down 2\nBundle 1\nDownlink_speed_Gbps 100\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 0\n")
}
