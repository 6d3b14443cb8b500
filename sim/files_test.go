package sim

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func writeFile(t testing.TB, text string) string {
	name := filepath.Join(t.TempDir(), "file.txt")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func loadTraffic(t testing.TB, text string) *Traffic {
	t.Helper()
	traffic, err := LoadTraffic(writeFile(t, text), "")
	if err != nil {
		t.Fatal(err)
	}
	return traffic
}

func loadWiring(t *testing.T, text string) *Wiring {
	t.Helper()
	wiring, err := LoadWiring(writeFile(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return wiring
}

// Two switches, 0 and 3. A line more than it counts, and a note, follow as in the published files.
const hpccTopology = `5 2 4
0 3
0 1 100Gbps 0.001ms 0
2 0 100Gbps 1000ns 0.000000
0 3 25Gbps 0.002ms 0
3 4 100Gbps 0.001ms 0
3 9 100Gbps 0.001ms 0

First line: total node #, switch node #, link #
`

func TestHPCCsFiles(t *testing.T) {
	const flows = "2\n1 2 3 100 1000 2.0001\n4 1 5 100 1000000 2\n2 4 3 100 5 2\n\nPlease keep them in order\n"
	r := run(t, "replay", only("none+dcqcn"), func(c *Config) { c.Wiring, c.Traffic = loadWiring(t, hpccTopology), loadTraffic(t, flows) })
	m := r.Trace.Messages
	if len(m) != 2 || r.Hosts != 3 || len(r.Warnings) != 2 || m[0].From != 4 || m[0].To != 1 || m[0].Controller != "dcqcn" ||
		m[1].Start != 2000100*time.Microsecond || m[1].Controller != "none" {
		t.Fatalf("%+v in %v", m, r)
	}
	for text, want := range map[string]float64{"1\n4 1 3 100 1000000 2": 4 + 1e6*1106/1024*8/25e3, "1\n1 2 3 1000 0": 2 + 2*1082*8/100e3} {
		r := run(t, "replay", only("none"), func(c *Config) { c.Wiring, c.Traffic = loadWiring(t, hpccTopology), loadTraffic(t, text) })
		if math.Abs(r.Time/want-1) > 0.002 {
			t.Errorf("%q took %v µs, want %v", text, r.Time, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	saved := func(text string) []string {
		return []string{
			"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), "My cluster\n\n" + text, strings.ReplaceAll(text, " ", "\t"),
			strings.ReplaceAll(text, " ", ","), strings.NewReplacer(" ", ";", ".", ",").Replace(text),
			strings.ReplaceAll(text, "\n", "  # a note\n\n"), strings.ToUpper(strings.ReplaceAll(text, "Gbps", "Gbit")),
		}
	}
	for _, text := range []string{"1\n4 1 3 100 1000 2.5\n", "Nodes 8\nConnections 1\n0->7 id 1 start 0 size 2e6\n", "from to bytes start_us\n0 1 100 2.5\n"} {
		for _, variant := range saved(text) {
			if got, want := loadTraffic(t, variant), loadTraffic(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("%q gave %+v, want %+v", variant, got, want)
			}
		}
	}
	for _, variant := range saved(hpccTopology) {
		if got, want := loadWiring(t, variant), loadWiring(t, hpccTopology); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, want %+v", variant, got, want)
		}
	}
}

const htsimTopology = `Nodes 16
Tiers 3
Podsize 4
Tier 0
Downlink_speed_Gbps 100
Radix_Down 2
Radix_Up 2
Downlink_Latency_ns 1000
Switch_Latency_ns 500
Tier 1
Downlink_speed_Gbps 100
Radix_Down 2
Oversubscribed 1
Downlink_Latency_ns 1000
Tier 2
Downlink_speed_Gbps 100
Radix_Down 8
Downlink_Latency_ns 1000
Bundle 2
`

func TestHtsimsFiles(t *testing.T) {
	const matrix = `Nodes 16
Connections 6
Triggers 3
0->15 id 1 start 1000000 size 918 recv_done_trigger 1
15->0 id 2 trigger 1 size 918 send_done_trigger 2 recv_done_trigger 3
1->0 id 3 start 0 size 918 send_done_trigger 2
2->3 id 4 trigger 2 size 918
4->5 id 5 trigger 3 size 918
6->7 id 6 trigger 3 size 918
trigger id 1 oneshot
trigger id 2 barrier count 2
trigger id 3 multishot
`
	wiring := loadWiring(t, htsimTopology)
	for _, model := range Choices("model") {
		r := run(t, "replay", only("none"), func(c *Config) { c.Wiring, c.Traffic, c.Model = wiring, loadTraffic(t, matrix), model })
		// Six links of 1 µs and 80 ns, and two switches of 500 ns.
		const across = 7480 * time.Nanosecond
		starts := map[int]time.Duration{}
		for _, m := range r.Trace.Messages {
			starts[m.From] = m.Start
		}
		near := func(got, want time.Duration) bool { return (got - want).Abs() < 20 }
		if len(wiring.cables) != 48 || len(starts) != 5 || starts[0] != time.Microsecond || !near(starts[15], starts[0]+across) ||
			!near(starts[4], starts[15]+across) || starts[2] < starts[4] || !strings.Contains(strings.Join(r.Warnings, " "), "1 flows of file.txt never started") {
			t.Errorf("%s: flows started at %v: %v", model, starts, r)
		}
	}
}

func TestBadTopologyFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                         "first line",
		"3 1 2\n0\n0 1 100Gbps 1us 0":              "promises 2 links",
		"3 1 2\n7\n":                               "line 2",
		"4 2 2\n0\n0 1 1Gbps 1us\n0 2 1Gbps 1us":   "line 3",
		"3 1 2\n0\n0 1 100 1us\n0 2 1Gbps 1us":     "rate must be",
		"3 1 2\n0\n0 1 1Gbps 1\n0 2 1Gbps 1us":     "delay must be",
		"3 1 2\n0\n0 1 1Gbps 1us\n1 2 1Gbps 1us":   "neither is a switch",
		"4 2 2\n0 1\n0 2 1Gbps 1us\n1 3 1Gbps 1us": "from node 2 to node 3",
		"99999999999 1 2\n0":                       "number of nodes",
		strings.Replace(htsimTopology, "Radix_Down 8", "Radix_Down 4", 1): "tier 2's Radix_Down",
		strings.Replace(htsimTopology, "Podsize 4", "Podsize 5", 1):       "whole pods",
		strings.Replace(htsimTopology, "Bundle", "Bungle", 1):             "no Bungle",
	} {
		if _, err := LoadWiring(writeFile(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestFilesOfTooManyLinesAreRefused(t *testing.T) {
	if _, err := LoadTraffic(writeFile(t, strings.Repeat("\n", maxLines+1)), ""); !errors.Is(err, errTooLong) {
		t.Error(err)
	}
}

func TestBadTrafficFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "neither",
		"2\n0 1 3 100 5 2":                       "promises 2 flows",
		"1\n2 1 3 10000000 2.0 9.5":              "the bytes and the start",
		"1\n1 1 3 100 5 2":                       "two different hosts",
		"1\n0 1 3 100 5000 2,5":                  "line 2",
		"2\n0 1 3 100 5 0\n0 1 3 100 5 100":      "can last 1m",
		"from,to,bytes,start_ms\n0,1,5,2":        "start_us",
		"from,to,bytes,start_us\n0,1,5,2,5":      "a point for decimals",
		"from,to,bytes\n0,1,1.000":               "without separators",
		"from,to,bytes\n":                        "no flow",
		"0->1 start 0":                           "needs a size",
		"0->1 start 0 size 5 colour 2":           "no colour",
		"0->1 start 0 size":                      "no value",
		"0->1 trigger 2 size 5":                  "uses trigger 2",
		"Connections 2\n0->1 start 0 size 5":     "promises 2 connections",
		"0->1 start 0 size 5\nfailure link_id 1": "--fail-at",
		"0->1 start 0 size 5\n0=>2 start 0":      "line 2",
	} {
		if _, err := LoadTraffic(writeFile(t, text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	cfg := scenarioConfig(t, "replay", func(c *Config) { c.Wiring, c.Traffic = loadWiring(t, hpccTopology), loadTraffic(t, "1\n1 3 3 100 5 2") })
	if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), "node 3, which is no host") {
		t.Error(err)
	}
}
