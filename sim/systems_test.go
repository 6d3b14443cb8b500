package sim

import (
	"math"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// only runs a controller with the recovery scheme and the fabric that it needs.
func only(controller string) func(*Config) { return using(controller, "", "") }

func TestThreadsChangeNothing(t *testing.T) {
	for name, change := range map[string]func(*Config){
		"workload": func(c *Config) {
			c.Workload, c.Duration, c.Controller, c.Loss, c.AckLoss = builtIn[1], 30*time.Microsecond, "hpcc+swift", 0.001, 0.001
			c.Routing, c.Recovery, c.FailAt, c.Reroute = "adaptive", "dcp", 10*time.Microsecond, 5*time.Microsecond
		},
		"allreduce": func(c *Config) {
			c.Topology, c.Algorithm, c.Size, c.Transport = "astral", "rabenseifner", 256<<10, "ud"
		},
		"permutation": func(c *Config) { c.Duration, c.Fabric = 100*time.Microsecond, "slit" },
	} {
		on := func(threads int) *Result { return run(t, name, change, func(c *Config) { c.Threads = threads }) }
		if one := on(1); !reflect.DeepEqual(one, on(2)) || !reflect.DeepEqual(one, on(5)) || one.Hops < 10_000 {
			t.Errorf("%s differs, or is too short to tell: %v", name, one)
		}
	}
}

func TestMemoryGrowsLinearlyWithHosts(t *testing.T) {
	perHost := func(hosts int) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		w, err := newWorld(scenarioConfig(t, "workload", func(c *Config) { c.Hosts, c.Threads = hosts, 1 }))
		if err != nil {
			t.Fatal(err)
		}
		for host := range fabric.Address(hosts) {
			w.model.(*packets).machine(host)
		}
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(hosts)
	}
	if few, many := perHost(432), perHost(3456); many > few || many > 32<<10 {
		t.Errorf("%.0f bytes for each of 432 hosts, and %.0f for each of 3,456", few, many)
	}
}

func TestConnectionsBetweenTwoHostsTakeSeveralSpines(t *testing.T) {
	for _, transport := range []string{"rc", "ud"} {
		r := run(t, "multipath", senders(1), lasting(ms/2), func(c *Config) { c.Flows, c.TrunkRate, c.Transport = []int{16}, 2*Gbps, transport })
		if spines := r.Goodput / 2 / 0.9; spines < 5 {
			t.Errorf("%s: about %.1f spines: %v", transport, spines, r)
		}
	}
}

func TestLossStrikesAcknowledgements(t *testing.T) {
	r := run(t, "loss", lasting(ms/5), func(c *Config) { c.Loss, c.AckLoss = 0, 0.2 })
	if share := float64(r.ControlDrops) / float64(r.Packets); math.Abs(share-0.2) > 0.03 || r.Drops+r.Trims > 0 || r.Goodput < 85 {
		t.Error(r)
	}
}

func TestClassesAreReportedApart(t *testing.T) {
	r := run(t, "incast", only("none:1+swift:3"), lasting(ms))
	if len(r.Classes) != 2 || r.Classes[0].Goodput != r.Flows[1] || math.Abs(r.Classes[0].Goodput+r.Classes[1].Goodput-r.Goodput) > 0.001 ||
		r.Classes[0].Goodput < 3*r.Classes[1].Goodput {
		t.Error(r)
	}
}

func TestNDPFillsItsLinks(t *testing.T) {
	long(t)
	for _, transport := range []string{"rc", "ud"} {
		const count, size = 32, 500_000
		r := run(t, "incast", only("ndp"), senders(count), func(c *Config) { c.Size, c.Duration, c.MTU, c.Transport = size, 0, 4096, transport })
		if optimum := count * size * 8 / 40e3; r.Time > 1.05*optimum || r.Trims == 0 || r.Drops+r.Timeouts+r.Needless > 0 {
			t.Errorf("the bytes alone take %v µs: %v", optimum, r)
		}
	}
	// Each packet draws an acknowledgement and a pull, which take 4% of the links.
	r := run(t, "permutation", only("ndp"), lasting(ms), func(c *Config) { c.Rate = 10 * Gbps })
	if carried := r.Goodput * (4096 + 94 + 98 + 86) / 4096 / (54 * 10); carried < 0.93 {
		t.Errorf("%.3f of the links: %v", carried, r)
	}
}

func TestPeriodsKeepTheQueueEmptyAndPauseNothing(t *testing.T) {
	long(t)
	for _, controller := range []string{"srp", "bfrp"} {
		r := run(t, "incast", only(controller), senders(16), lasting(4*ms))
		if r.Goodput < 33 || r.QueueMean > 10e3 || r.Trims == 0 || r.Drops+r.Timeouts+r.Pauses > 0 {
			t.Error(r)
		}
	}
}

func TestPCRPBeatsPeriodsOnMostlyShortMessages(t *testing.T) {
	long(t)
	at := func(controller string) *Result { return run(t, "hotspot", only(controller), lasting(3*ms)) }
	pcrp := at("pcrp")
	for _, controller := range []string{"srp", "bfrp", "hncc"} {
		if r := at(controller); r.SlowdownMean < pcrp.SlowdownMean || r.Unfinished+pcrp.Unfinished > 0 {
			t.Errorf("%v\nagainst %v", r, pcrp)
		}
	}
}

func TestMPRDMALeavesASlowLinkAndStripesCannot(t *testing.T) {
	long(t)
	at := func(controller string) *Result {
		return run(t, "multipath", only(controller), senders(1), lasting(2*ms), func(c *Config) {
			c.Spines, c.SlowLink, c.Params = 2, 0.1, map[string]string{"paths": "16"}
		})
	}
	if mprdma, stripe := at("mprdma"), at("stripe"); mprdma.Goodput < 25 || stripe.Goodput > 15 || stripe.Goodput < 4.5 {
		t.Errorf("%v\nagainst %v", mprdma, stripe)
	}
}

func TestBifrostXNeedsABDPForEachStoppedPriority(t *testing.T) {
	long(t)
	const bdp = 1e6
	for _, test := range []struct {
		stopped int
		drain   float64
		bdps    cc.Bytes
		full    bool
	}{{1, 0, 2, true}, {1, 0.01, 2, true}, {2, 0, 3, true}, {2, 0, 2, false}} {
		r := run(t, "priorities", lasting(3*ms), func(c *Config) {
			c.Distance, c.Stagger, c.Flows, c.Stopped, c.Drain, c.PortBuffer = 8, ms/8, []int{2}, test.stopped, test.drain, test.bdps*bdp
		})
		if r.Drops > 0 || *r.Utilisation > 0.97 != test.full || float64(r.PeakBuffer) > 1.05*float64(test.stopped)*bdp || r.Deadlocked {
			t.Errorf("%+v: %v", test, r)
		}
	}
}

func TestTenantsGetTheirWeights(t *testing.T) {
	long(t)
	const link = 40 * 1024 / 1118.0
	for name, test := range map[string]struct {
		change func(*Config)
		want   []float64
	}{
		"100 flows that ignore congestion": {func(*Config) {}, []float64{link / 7, 2 * link / 7, 4 * link / 7}},
		"100 flows of swift":               {func(c *Config) { c.Controller = "swift" }, []float64{link / 7, 2 * link / 7, 4 * link / 7}},
		// The trunk has 1.5 links. The first and the last share one receiver, and the second takes the rest.
		"two bottlenecks, and late arrivals": {func(c *Config) {
			c.Topology, c.TrunkRate, c.Receivers, c.Stagger, c.Flows = "dumbbell", 60*Gbps, 2, ms/4, nil
		}, []float64{link / 5, link / 2, 4 * link / 5}},
		"exact fair queuing": {func(c *Config) { c.Fabric, c.Flows = "fq", []int{4, 1} }, []float64{link / 7, 2 * link / 7, 4 * link / 7}},
	} {
		r := run(t, "tenants", lasting(2*ms), test.change)
		for i, want := range test.want {
			if math.Abs(r.Tenants[i]/want-1) > 0.05 {
				t.Errorf("%s: want %v for tenant %d: %v", name, want, i, r)
			}
		}
	}
}

func TestPortFCOnRails(t *testing.T) {
	r := run(t, "all-to-all", func(c *Config) { c.Fabric, c.Hosts, c.GPUs, c.Size, c.Buffer = "portfc", 16, 4, 200e3, 1e6 })
	if r.Messages != 16*15 || r.Unfinished > 0 || r.Drops > 0 || r.Deadlocked {
		t.Error(r)
	}
}
