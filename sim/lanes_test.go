package sim

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

// These are the results of docs/sim-hpc.md, in shorter runs.

func on(topology string, hosts int, routing string) func(*Config) {
	return func(c *Config) { c.Topology, c.Hosts, c.Routing, c.Threads = topology, hosts, routing, 1 }
}

func offering(pattern string, load float64) func(*Config) {
	return func(c *Config) { c.Pattern, c.Load = pattern, load }
}

func queued(queuing string, lanes int) func(*Config) {
	return func(c *Config) { c.Queuing, c.Lanes = queuing, lanes }
}

func load(t *testing.T, changes ...func(*Config)) *Result {
	t.Helper()
	return run(t, "load", append([]func(*Config){lasting(100 * time.Microsecond)}, changes...)...)
}

func near(got, want, tolerance float64) bool { return math.Abs(got/want-1) <= tolerance }

func TestOneFIFOSaturatesAtTheKnownLoad(t *testing.T) {
	long(t)
	one, many := load(t, on("star", 128, "minimal")), load(t, on("star", 32, "minimal"), queued("dbbm", 15))
	if !near(*one.AcceptedLoad, 2-math.Sqrt2, 0.015) || *many.AcceptedLoad < 0.85 {
		t.Error(one, many)
	}
}

func TestALightLoadIsAcceptedAfterItsLinksDelays(t *testing.T) {
	r := load(t, on("star", 16, "minimal"), offering("shift", 0.3))
	if !near(*r.AcceptedLoad, 0.3, 0.04) || !near(r.LatencyMean, 2*(0.1+0.0885), 0.01) || !near(r.LatencyP99, r.LatencyMean, 0.01) {
		t.Error(r)
	}
}

func TestFullSizesHaveTheirHosts(t *testing.T) {
	for _, test := range []struct {
		topology string
		shape    []int
		hosts    float64
	}{{"dragonfly", []int{14, 28, 14}, 154_056}, {"slim-fly", []int{47, 36}, 159_048}, {"torus", []int{64, 64, 32}, 131_072}, {"kns", []int{51, 51, 51}, 132_651}} {
		if hosts, _ := (&Config{Topology: test.topology}).measure(test.shape); hosts != test.hosts {
			t.Errorf("%s: %v hosts", test.topology, hosts)
		}
	}
}

func TestDetoursLiftADragonflysWorstCase(t *testing.T) {
	long(t)
	accepted := func(routing, pattern string) float64 {
		return *load(t, on("dragonfly", 72, routing), offering(pattern, 1), lasting(60*time.Microsecond)).AcceptedLoad
	}
	const closedForm = 1.0 / (4 * 2)
	minimal, valiant, ugal := accepted("minimal", "adversarial"), accepted("valiant", "adversarial"), accepted("ugal", "adversarial")
	if !near(minimal, closedForm, 0.02) || min(valiant, ugal) < 2.5*closedForm {
		t.Errorf("minimal %v, valiant %v, ugal %v", minimal, valiant, ugal)
	}
	if valiant, ugal := accepted("valiant", "uniform"), accepted("ugal", "uniform"); valiant > 0.55 || ugal < 0.6 {
		t.Errorf("uniform traffic: valiant %v, ugal %v", valiant, ugal)
	}
}

func checkReport(t *testing.T, changes ...func(*Config)) *Verdict {
	t.Helper()
	v, err := CheckDeadlock(t.Context(), scenarioConfig(t, "load", changes...))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestEveryRoutingIsFreeOfDeadlockUntilItsLanesMerge(t *testing.T) {
	long(t)
	for topology, shapes := range map[string][][]int{
		"dragonfly": {{2, 4, 2}, {1, 5, 2}, {1, 6, 3}}, "slim-fly": {{3, 1}, {5, 2}, {7, 1}},
		"torus": {{5, 5}, {8, 6}, {6, 4, 4}}, "kns": {{3, 3}, {6, 5}, {4, 4, 4}}, "fat-tree": {{16}, {54}, {128}},
	} {
		for _, name := range Choices("routing") {
			if networks := routings[name].networks; networks != nil && networks[topology] == 0 || name == "ecmp" { // which is minimal
				continue
			}
			for _, shape := range shapes {
				network := func(c *Config) { c.Topology, c.Routing, c.Shape, c.Hosts = topology, name, shape, shape[0] }
				v := checkReport(t, network)
				if !v.DeadlockFree || v.Dependencies == 0 || name == "d3r" && v.Lanes != 2 {
					t.Errorf("%+v", v)
				}
				if v.Lanes == 1 {
					continue
				}
				merged := checkReport(t, network, queued("", 1))
				for i, channel := range merged.Cycle {
					if channel.To != merged.Cycle[(i+1)%len(merged.Cycle)].From {
						t.Errorf("no cycle: %+v", merged)
					}
				}
				if merged.DeadlockFree || len(merged.Cycle) < 2 {
					t.Errorf("%+v", merged)
				}
			}
		}
	}
}

func TestMergedLanesReallyDeadlock(t *testing.T) {
	long(t)
	for topology, routing := range map[string]string{"dragonfly": "d3r", "slim-fly": "valiant", "torus": "minimal", "kns": "osha"} {
		for _, lanes := range []int{0, 1} {
			r := load(t, on(topology, 54, routing), queued("", lanes), offering("hotspot", 1), func(c *Config) {
				c.AllowDeadlock, c.PortBuffer = true, 5e3
			})
			if r.Deadlocked != (lanes == 1) || r.Drops > 0 {
				t.Error(r)
			}
		}
	}
}

func TestDFARSpansDModKAndAdaptiveRouting(t *testing.T) {
	long(t)
	for _, failed := range []float64{0, 0.1} {
		with := func(routing string, threshold float64) Loads {
			r := load(t, on("fat-tree", 54, routing), offering("shift", 1), lasting(40*time.Microsecond), func(c *Config) {
				c.Threshold, c.FailedLinks, c.Shift = threshold, failed, 13
			})
			if r.Drops > 0 || r.Deadlocked {
				t.Error(r)
			}
			return r.Loads
		}
		dModK, adaptive := with("dmodk", 0), with("adaptive", 0)
		if !reflect.DeepEqual(dModK, with("dfar", math.Inf(1))) || !reflect.DeepEqual(adaptive, with("dfar", 0)) || reflect.DeepEqual(dModK, adaptive) {
			t.Errorf("%v of the links failed: DFAR's extremes are not the other two", failed)
		}
		if whole := *dModK.AcceptedLoad > 0.99; whole != (failed == 0) {
			t.Errorf("%v of the links failed: D-mod-K carries %v of a shift", failed, *dModK.AcceptedLoad)
		}
	}
}

func TestQueuingSchemesSpareAHotspotsVictims(t *testing.T) {
	long(t)
	for _, test := range []struct{ topology, routing, queuing string }{
		{"dragonfly", "minimal", "h2lq"}, {"dragonfly", "ugal", "h3lq"}, {"slim-fly", "ugal", "slim-fly"}, {"kns", "sasha", "bbq"}, {"torus", "minimal", "dbbm"},
	} {
		network, hotspot, brief := on(test.topology, 36, test.routing), offering("hotspot", 1), lasting(60*time.Microsecond)
		single, scheme := load(t, network, hotspot, brief), load(t, network, hotspot, brief, queued(test.queuing, 0))
		if *scheme.VictimLoad < 1.2**single.VictimLoad || !checkReport(t, network, queued(test.queuing, 0)).DeadlockFree {
			t.Error(single, scheme)
		}
	}
}

func TestTwoOrdersOfDimensionsDoubleATranspose(t *testing.T) {
	long(t)
	for routing, want := range map[string]float64{"minimal": 1.0 / 5, "osha": 2.0 / 5, "sasha": 2.0 / 5} {
		if r := load(t, on("kns", 36, routing), offering("transpose", 1)); !near(*r.AcceptedLoad, want, 0.03) {
			t.Error(r)
		}
	}
}

func TestServiceClassesGetTheirWeightsBesideAHotspot(t *testing.T) {
	long(t)
	weights := []float64{1, 2, 4}
	for _, test := range []struct{ topology, queuing, lanes, pattern string }{
		{"kns", "chads", "separate", "hotspot"}, {"dragonfly", "h3lq", "shared", "uniform"},
	} {
		r := load(t, on(test.topology, 64, "minimal"), queued(test.queuing, 0), offering(test.pattern, 3), lasting(200*time.Microsecond), func(c *Config) {
			c.Weights, c.ClassLanes = weights, test.lanes
		})
		for i, weight := range weights {
			if !near(r.ClassShares[i], weight/7, 0.05) || *r.AcceptedLoad < 0.6 {
				t.Error(r)
			}
		}
	}
	r := run(t, "tenants", using("none", "gbn", "credit"), queued("chads", 0), lasting(2*ms))
	for i, weight := range weights {
		if !near(r.Tenants[i]/r.Goodput, weight/7, 0.05) {
			t.Error(r)
		}
	}
}

func TestEnginesRunOnLanes(t *testing.T) {
	for _, test := range []struct{ topology, routing string }{
		{"dragonfly", "ugal"}, {"slim-fly", "updown"}, {"torus", "sasha"}, {"kns", "minimal"}, {"fat-tree", "dfar"}, {"rail-only", "ecmp"},
	} {
		r := run(t, "allreduce", on(test.topology, 16, test.routing), using("none", "", "credit"), func(c *Config) { c.Size = 256 << 10 })
		if r.Operations != 1 || r.Bus < 10 || r.Drops+r.Resent > 0 || r.Deadlocked {
			t.Error(r)
		}
	}
	r := run(t, "replicate", on("torus", 16, "minimal"), using("none", "", ""), lasting(ms/4), func(c *Config) { c.Mode = "multicast" })
	if r.Fabric != "credit" || r.Goodput < 85 {
		t.Error(r)
	}
}

func TestLoadRunsOnEveryFabric(t *testing.T) {
	for _, name := range Choices("fabric") {
		r := load(t, on("kns", 9, "minimal"), offering("hotspot", 0.8), func(c *Config) { c.Fabric = name })
		if *r.AcceptedLoad < 0.1 || *r.AcceptedLoad > 0.8 || fabrics[name].Lossless && r.Drops > 0 {
			t.Error(r)
		}
	}
}

func TestThreadsChangeNothingOnLanes(t *testing.T) {
	for topology, change := range map[string]func(*Config){
		"dragonfly": func(c *Config) { c.Hosts, c.Routing, c.Queuing, c.Duration = 342, "ugal", "h3lq", 10*time.Microsecond },
		"fat-tree":  func(c *Config) { c.Hosts, c.Routing, c.FailedLinks, c.Duration = 54, "dfar", 0.1, 30*time.Microsecond },
	} {
		with := func(threads int) *Result {
			return load(t, change, func(c *Config) { c.Topology, c.Threads = topology, threads })
		}
		if one := with(1); !reflect.DeepEqual(one, with(3)) || one.Hops < 10_000 {
			t.Errorf("%s differs, or is too short to tell: %v", topology, one)
		}
	}
}

func TestLanesThatAreTooFewOrTooSmallDrawWarnings(t *testing.T) {
	r := load(t, on("dragonfly", 6, "minimal"), queued("", 1), offering("uniform", 0.1), func(c *Config) { c.AllowDeadlock, c.PortBuffer = true, 5e3 })
	if all := strings.Join(r.Warnings, "\n"); !strings.Contains(all, "can deadlock") || !strings.Contains(all, "cannot fill its link") {
		t.Error(r)
	}
}
