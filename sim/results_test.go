package sim

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/heap"
)

// These are the results of docs/sim-results.md, in shorter runs.

const ms = time.Millisecond

func scenarioConfig(t testing.TB, scenario string, changes ...func(*Config)) Config {
	t.Helper()
	s, err := LookupScenario(scenario)
	if err != nil {
		t.Fatal(err)
	}
	cfg := s.Defaults()
	for _, change := range changes {
		change(&cfg)
	}
	return cfg
}

func run(t testing.TB, scenario string, changes ...func(*Config)) *Result {
	t.Helper()
	r, err := Run(t.Context(), scenarioConfig(t, scenario, changes...), nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *Result) String() string {
	short := *r
	short.Params = nil
	text, _ := json.Marshal(short) // it has nothing that cannot be
	return string(text)
}

func using(controller, recovery, fabric string) func(*Config) {
	return func(c *Config) { c.Controller, c.Recovery, c.Fabric = controller, recovery, fabric }
}

func lasting(d time.Duration) func(*Config) { return func(c *Config) { c.Duration = d } }
func senders(n int) func(*Config)           { return func(c *Config) { c.Senders = n } }

// long marks a test of many hops.
func long(t *testing.T) {
	if heap.Poisons {
		t.Skip("it takes ten times as long under the race detector, which TestThreadsChangeNothing is for")
	}
	t.Parallel()
}

func TestDCQCNHoldsTheFluidModelsQueue(t *testing.T) {
	long(t)
	for n, model := range map[int]float64{2: 20e3, 4: 42e3} {
		r := run(t, "incast", senders(n), lasting(80*ms))
		if ratio := float64(r.QueueMean) / model; ratio < 0.6 || ratio > 1.4 || r.Goodput < 0.9*40 || *r.Jain < 0.95 || r.Drops > 0 {
			t.Errorf("%d flows, for which the model has %v bytes: %v", n, model, r)
		}
	}
}

func TestVictimSuffersUnderPFCAloneAndRecoversWithDCQCN(t *testing.T) {
	long(t)
	alone, dcqcn := run(t, "victim", using("none", "gbn", "pfc"), lasting(4*ms)), run(t, "victim", lasting(50*ms))
	if *alone.Victim > 10 || alone.Pauses == 0 || *dcqcn.Victim < 30 || alone.Drops+dcqcn.Drops > 0 {
		t.Errorf("PFC alone: %v\nDCQCN: %v", alone, dcqcn)
	}
}

func TestHPCCHoldsATenthOfDCQCNsQueue(t *testing.T) {
	long(t)
	hpcc, dcqcn := run(t, "incast", senders(16), using("hpcc", "gbn", "pfc"), lasting(10*ms)), run(t, "incast", senders(16), lasting(30*ms))
	if 10*hpcc.QueueMean >= dcqcn.QueueMean || 10*hpcc.QueueP99 >= dcqcn.QueueP99 || *hpcc.Utilisation < 0.9 {
		t.Errorf("HPCC: %v\nDCQCN: %v", hpcc, dcqcn)
	}
}

func TestSlowdownRanksIRNThenPFCThenLossyGoBackN(t *testing.T) {
	long(t)
	small := func(c *Config) { c.Hosts, c.Duration = 16, ms }
	irn := run(t, "workload", small, using("none", "irn", "lossy"))
	pfc := run(t, "workload", small, using("none", "gbn", "pfc"))
	lossy := run(t, "workload", small, using("none", "gbn", "lossy"))
	if irn.SlowdownMean >= pfc.SlowdownMean || pfc.SlowdownMean >= lossy.SlowdownMean || pfc.Drops > 0 || irn.Unfinished+pfc.Unfinished > 0 {
		t.Errorf("irn: %v\ngbn with PFC: %v\nlossy gbn: %v", irn, pfc, lossy)
	}
}

func TestDCPKeepsItsGoodputUnderTrims(t *testing.T) {
	long(t)
	for _, transport := range []string{"rc", "ud"} {
		at := func(loss float64) *Result {
			return run(t, "loss", lasting(ms), func(c *Config) { c.Loss, c.Transport = loss, transport })
		}
		if clean, lossy := at(0), at(0.05); lossy.Goodput < 0.85*clean.Goodput || lossy.Timeouts > 0 || lossy.Trims < lossy.Packets/25 {
			t.Errorf("without loss: %v\nat 5%%: %v", clean, lossy)
		}
	}
}

func TestSprayingFoolsIRNAndNotDCP(t *testing.T) {
	long(t)
	spray := func(c *Config) { c.Routing, c.Duration = "spray", ms }
	irn, dcp := run(t, "multipath", spray, using("none", "irn", "pfc")), run(t, "multipath", spray, using("none", "dcp", "pfc"))
	if irn.Needless == 0 || dcp.Resent > 0 || irn.Drops+dcp.Drops > 0 {
		t.Errorf("irn: %v\ndcp: %v", irn, dcp)
	}
}

func TestUDMPBeatsOneECMPPath(t *testing.T) {
	long(t)
	one, many := run(t, "multipath", using("swift", "dcp", "pfc"), lasting(2*ms)), run(t, "multipath", using("udmp", "dcp", "pfc"), lasting(2*ms))
	if many.Goodput < 1.2*one.Goodput {
		t.Errorf("one path: %v\nudmp: %v", one, many)
	}
}

func TestReservationsCutShortMessagesLatency(t *testing.T) {
	long(t)
	at := func(controller string) *Result {
		return run(t, "hotspot", using(controller, "gbn", "pfc"), lasting(4*ms))
	}
	dcqcn := at("dcqcn")
	for _, controller := range []string{"pcrp", "hncc"} {
		if r := at(controller); r.SmallMean > dcqcn.SmallMean/2 || r.SmallP99 > dcqcn.SmallP99/2 || r.Unfinished > 0 {
			t.Errorf("%v\nagainst %v", r, dcqcn)
		}
	}
}

func TestBifrostIsLosslessOver80KmWithOneBDP(t *testing.T) {
	long(t)
	bifrost, pfc := run(t, "longhaul", lasting(10*ms)), run(t, "longhaul", using("none", "gbn", "pfc"), lasting(10*ms))
	if bifrost.Drops > 0 || bifrost.Pauses == 0 || *bifrost.Utilisation < 0.99 || *pfc.Utilisation > 0.85 {
		t.Errorf("Bifrost: %v\nPFC: %v", bifrost, pfc)
	}
}

func TestPortFCNeitherDropsNorDeadlocks(t *testing.T) {
	long(t)
	on := func(fabric, routing string) *Result {
		return run(t, "bcube", lasting(2*ms), using("none", "dcp", fabric), func(c *Config) { c.Routing, c.Buffer = routing, 1e6 })
	}
	for _, routing := range []string{"ecmp", "spray"} {
		if r := on("portfc", routing); r.Drops > 0 || r.Deadlocked || r.Pauses == 0 || *r.Jain < 0.5 {
			t.Errorf("%s: %v", routing, r)
		}
	}
	if r := on("pfc", "spray"); !r.Deadlocked {
		t.Errorf("PFC does not deadlock either: %v", r)
	}
}

func TestReplicationBeatsFanOut(t *testing.T) {
	in := func(mode string, loss float64) *Result {
		return run(t, "replicate", lasting(ms/2), func(c *Config) { c.Mode, c.Loss, c.Window = mode, loss, 128<<10 })
	}
	fanout := in("fanout", 0)
	for _, mode := range []string{"switch", "multicast"} {
		if r := in(mode, 0); r.Goodput < 2.7*fanout.Goodput || r.Resent > 0 {
			t.Errorf("%s: %v\nfan-out: %v", mode, r, fanout)
		}
		if r := in(mode, 0.002); r.Goodput == 0 || r.Resent == 0 {
			t.Errorf("%s with loss: %v", mode, r)
		}
	}
}

func TestASeedDecidesEverything(t *testing.T) {
	long(t)
	for _, s := range Scenarios {
		for _, transport := range []string{"rc", "ud"} {
			if transport == "ud" && (s.Name == "monitor" || s.Name == "diagnose") {
				continue // they tell flows apart by their queue pairs
			}
			with := func(seed uint64) *Result {
				r := run(t, s.Name, func(c *Config) {
					c.Seed, c.Transport, c.Loss, c.Distance, c.Rate, c.Duration = seed, transport, 0.02, 2, 10*Gbps, ms/2
					c.Hosts, c.Size, c.Stagger = min(c.Hosts, 8), min(c.Size, 64<<10), 0
					if s.Name == "diagnose" {
						c.Hosts, c.Size = 4, 1<<20
					}
					if s.Name == "replay" {
						c.Traffic = loadTraffic(t, "from,to,bytes\n0,5,200000\n1,5,200000")
					}
					if c.Workload != nil {
						c.Workload = builtIn[1]
					}
				})
				r.Seed = 0
				return r
			}
			if first := with(1); !reflect.DeepEqual(first, with(1)) || reflect.DeepEqual(first, with(2)) {
				t.Errorf("%s on %s: the seed does not decide the result", s.Name, transport)
			}
		}
	}
}

func TestAThousandHosts(t *testing.T) {
	long(t)
	r := run(t, "workload", func(c *Config) { c.Hosts, c.Workload, c.Duration = 1024, builtIn[1], 20*time.Microsecond })
	if r.Hosts != 1024 || r.Messages < 2000 || r.Unfinished > 0 || r.Drops > 0 {
		t.Error(r)
	}
}
