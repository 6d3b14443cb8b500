package sim

import (
	"reflect"
	"strings"
	"testing"
)

func TestTheAnalyserFindsEachFault(t *testing.T) {
	for i, fault := range Choices("fault") {
		r := run(t, "diagnose", func(c *Config) { c.Fault, c.Seed, c.Hosts, c.Size = fault, uint64(1+i), 8, 1<<20 })
		if r.Blamed != r.Injected || !strings.HasPrefix(r.Injected, fault) || r.Deadlocked || len(r.Warnings) > 0 {
			t.Errorf("got %+v, with %q", r.Diagnosis, r.Warnings)
		}
	}
}

func TestADiagnosisIsTheSameOnAnyThreads(t *testing.T) {
	long(t)
	on := func(threads int) *Diagnosis {
		return run(t, "diagnose", func(c *Config) {
			// Each leaf is a partition, and fast links give a window enough packets for two threads.
			c.Fault, c.Hosts, c.Leaves, c.Rate, c.Size, c.Threads = "lossy-link", 8, 32, 400*Gbps, 1<<20, threads
		}).Diagnosis
	}
	if one, two := on(1), on(2); !reflect.DeepEqual(one, two) {
		t.Errorf("got %+v and %+v", one, two)
	}
}

func TestMonitoringAgainstTheTruth(t *testing.T) {
	monitor := func(details, sampling int) *Monitoring {
		return run(t, "monitor", lasting(ms), func(c *Config) { c.Buckets, c.Details, c.Sampling, c.Load = 64, details, sampling, 0.4 }).Monitoring
	}
	all, few := monitor(2048, 1), monitor(8, 512)
	if all.Curves == 0 || all.RelativeError > 0.001 || all.Cosine < 0.9999 || all.HeavyEvents == 0 || *all.EventRecall != 1 {
		t.Errorf("with every detail and every mark, got %+v", all)
	}
	if few.Report >= all.Report || few.Mirror > all.Mirror/100 || *few.EventRecall == 1 || few.HeavyEvents != all.HeavyEvents {
		t.Errorf("with few, got %+v", few)
	}
	if few.PlainReport < few.Report || few.PlainRelativeError <= few.RelativeError || few.PlainCosine >= few.Cosine {
		t.Errorf("wider windows do as well: %+v", few)
	}
	if r := all.Replay; len(r.Flows) < 2 || !reflect.DeepEqual(r.Rebuilt[0][:1], r.Exact[0][:1]) || len(r.Samples) == 0 || len(r.Queue) != len(r.Exact[0]) {
		t.Errorf("the replay is %+v", r)
	}
}

func TestMistakesAboutObservingAreNamed(t *testing.T) {
	for want, c := range map[string]struct {
		scenario string
		change   func(*Config)
	}{
		"--fault must be one of": {"diagnose", func(c *Config) { c.Fault = "gremlin" }},
		"more --spines":          {"diagnose", func(c *Config) { c.Spines = 1 }},
		"can be hashed to one":   {"diagnose", func(c *Config) { c.Fault, c.Topology = "collision", "star" }},
		"needs --fabric pfc":     {"diagnose", func(c *Config) { c.Fault, c.Fabric = "pause-storm", "lossy" }},
		"power of two":           {"monitor", func(c *Config) { c.Sampling = 100 }},
		"too many to keep":       {"monitor", func(c *Config) { c.Hosts = 100_000 }},
	} {
		s, _ := LookupScenario(c.scenario)
		cfg := s.Defaults()
		c.change(&cfg)
		if _, err := Run(t.Context(), cfg, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
