package sim

import (
	"math"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

func allReduce(algorithm string, ranks int, size cc.Bytes) func(*Config) {
	return func(c *Config) { c.Algorithm, c.Hosts, c.Size, c.Topology = algorithm, ranks, size, "" }
}

func byFlows(c *Config) { c.Model = "flow" }

func cutInto(segment cc.Bytes) func(*Config) { return func(c *Config) { c.Segment = segment } }

func TestAllReducesTakeTheTimeOfTheirFormulas(t *testing.T) {
	long(t)
	// A message crosses two links of 1 µs, which carry 100 Gb/s. The formulas know of no headers.
	const p, alpha, beta = 8, 2, 8 / 100e3
	for _, size := range []cc.Bytes{256, 4 << 20} {
		n := float64(size)
		for algorithm, want := range map[string]float64{
			"ring":         2 * (p - 1) * (alpha + n*beta/p),
			"rabenseifner": 2*alpha*math.Log2(p) + 2*n*beta*(p-1)/p,
			"doubling":     math.Log2(p) * (alpha + n*beta),
			"switch":       alpha + n*beta,
		} {
			r := run(t, "allreduce", allReduce(algorithm, p, size))
			t.Logf("%s of %d bytes: %.1f µs, %+.1f%%", algorithm, size, r.Time, 100*(r.Time/want-1))
			if math.Abs(r.Time/want-1) > 0.1 || r.Resent > 0 {
				t.Errorf("%s: want %v µs: %v", algorithm, want, r)
			}
		}
	}
}

func TestNineRanksTakeRabenseifnerTwiceAsLongAsEight(t *testing.T) {
	long(t)
	at := func(ranks int) float64 {
		return run(t, "allreduce", allReduce("rabenseifner", ranks, 4<<20)).Time
	}
	if ratio := at(9) / at(8); ratio < 1.8 || ratio > 2.3 {
		t.Errorf("%.2f times", ratio)
	}
}

func TestRAILsBusBandwidth(t *testing.T) {
	long(t)
	// A message crosses two links of 1 µs, and its last packet is stored on the way.
	const p, size, nic, gpus, alpha = 16, 4 << 20, 5.0, 8.0, 2 + 4096*8/5e3
	for _, ratio := range []float64{1, 2, 7} {
		for algorithm, bus := range map[string]float64{"rail": nic * (1 + ratio), "rings": min(nic*ratio*gpus/(gpus-1), nic*gpus)} {
			r := run(t, "allreduce", allReduce(algorithm, p, size), func(c *Config) { c.Rate, c.InsideRate = nic*Gbps, cc.Rate(nic*ratio)*Gbps })
			want := 2 * (p - 1) * (alpha + size/p*8/(1e3*bus))
			t.Logf("%s at %v: %.1f µs, %+.1f%%", algorithm, ratio, r.Time, 100*(r.Time/want-1))
			if math.Abs(r.Time/want-1) > 0.1 {
				t.Errorf("%s at a ratio of %v: want %v µs: %v", algorithm, ratio, want, r)
			}
		}
	}
}

func TestRAILKeepsToItsRailsAndLoadsNICsEqually(t *testing.T) {
	cfg := scenarioConfig(t, "allreduce", allReduce("rail", 32, 1<<20), func(c *Config) { c.InsideRate = 2 * c.Rate })
	table, sent := cfg.timetable(), make([]int64, 32)
	for rank := range sent {
		for i := range table.Steps {
			if step := table.Step(rank, i); step.To/8 != rank/8 {
				sent[rank] += bytesOf(step.Send)
				if step.To%8 != rank%8 {
					t.Fatalf("rank %d sends to %d", rank, step.To)
				}
			}
		}
		if math.Abs(float64(sent[rank])/float64(sent[0])-1) > 0.01 {
			t.Errorf("the NICs of rank 0 and %d carry %d and %d bytes", rank, sent[0], sent[rank])
		}
	}
}

func TestAllReducesSurviveLossAndLoad(t *testing.T) {
	for _, algorithm := range Choices("algorithm") {
		r := run(t, "allreduce", allReduce(algorithm, 6, 200e3), func(c *Config) {
			c.GPUs, c.Loss, c.AckLoss, c.Load, c.Workload, c.Duration, c.Placement = 2, 0.02, 0.02, 0.1, builtIn[1], ms/2, "random"
		})
		if r.Unfinished > 0 || r.Resent == 0 || r.Duration < 0.5 || math.Abs(r.Time*float64(r.Operations)-1000*r.Duration) > 1 {
			t.Error(r)
		}
	}
}

func TestTheFlowModelIsNearPackets(t *testing.T) {
	long(t)
	on := func(topology string) func(*Config) { return func(c *Config) { c.Topology = topology } }
	for name, changes := range map[string][]func(*Config){
		"ring":         {allReduce("ring", 16, 1<<20), on("fat-tree")},
		"cut ring":     {allReduce("ring", 4, 8<<20)},
		"small ring":   {allReduce("ring", 54, 4<<10), on("fat-tree")},
		"rabenseifner": {allReduce("rabenseifner", 16, 1<<20), on("fat-tree")},
		"uneven":       {allReduce("rabenseifner", 11, 1<<20)},
		"doubling":     {allReduce("doubling", 8, 256<<10), on("leaf-spine")},
		"uneven, cut":  {allReduce("doubling", 12, 1<<20), cutInto(32 << 10)},
		"colliding":    {allReduce("doubling", 16, 512<<10), on("fat-tree"), cutInto(32 << 10)},
		"switch":       {allReduce("switch", 8, 1<<20)},
		"rail":         {allReduce("rail", 16, 2<<20)},
		"astral":       {allReduce("rings", 32, 1<<20), on("astral")},
	} {
		packets, flows := run(t, "allreduce", changes...), run(t, "allreduce", append(changes, byFlows)...)
		t.Logf("%s: %+.1f%%", name, 100*(flows.Time/packets.Time-1))
		if !near(flows.Time, packets.Time, 0.15) {
			t.Errorf("%s: %v µs by flows, and %v by packets", name, flows.Time, packets.Time)
		}
	}
	for scenario, change := range map[string]func(*Config){
		"incast":     func(c *Config) { c.Size, c.Duration, c.Controller = 1e6, 0, "none" },
		"all-to-all": func(c *Config) { c.Size, c.Hosts = 100e3, 16 },
		"workload":   func(c *Config) { c.Hosts, c.Load, c.Duration, c.Controller = 16, 0.2, ms, "swift" },
	} {
		packets, flows := run(t, scenario, change), run(t, scenario, change, byFlows)
		t.Logf("%s: %+.1f%%", scenario, 100*(flows.Mean/packets.Mean-1))
		if math.Abs(flows.Mean/packets.Mean-1) > 0.15 || flows.Messages != packets.Messages || len(flows.Warnings) == 0 {
			t.Errorf("%s: %v\nagainst %v", scenario, flows, packets)
		}
	}
}

func TestTheFlowModelAddsUpRoundsThatItDoesNotFollow(t *testing.T) {
	const p, size, overhead = 3000, 3 << 30, 1 + (82+86)/4096.0
	r := run(t, "allreduce", allReduce("ring", p, size), byFlows, lasting(2*time.Second), func(c *Config) { c.Topology = "star" })
	if want := 2 * (p - 1.0) / p * size * overhead * 8 / 100e3; math.Abs(r.Time/want-1) > 0.005 || r.Operations != 4 {
		t.Errorf("want %v µs: %v", want, r)
	}
}

func TestTheFlowModelAddsUpBatchesThatItDoesNotFollow(t *testing.T) {
	// Each has 48 batches. Over more, doubling changes its pace now and then, which no first batches can tell.
	for algorithm, size := range map[string]cc.Bytes{"rabenseifner": 96 << 20, "doubling": 48 << 20} {
		cfg := scenarioConfig(t, "allreduce", allReduce(algorithm, 27, size), byFlows)
		following := func(batches int) float64 {
			w, err := newWorld(cfg)
			if err != nil {
				t.Fatal(err)
			}
			e, r := w.followBatches(w.cfg.timetable(), batches), new(Result)
			for share := 0.0; share < 1; {
				share = e.poll()
			}
			e.report(r)
			return r.Time
		}
		all := following(math.MaxInt)
		for _, batches := range []int{fewestBatches(17), mostBatches} {
			if few := following(batches); !near(few, all, 0.05) {
				t.Errorf("%s: %v µs from the first %d batches, and %v from all", algorithm, few, batches, all)
			}
		}
	}
}

func TestTheFlowModelEndsEveryTree(t *testing.T) {
	for ranks := 2; ranks <= 9; ranks++ {
		for _, size := range []cc.Bytes{1, 100e3} {
			for _, algorithm := range []string{"rabenseifner", "doubling"} {
				r := run(t, "allreduce", allReduce(algorithm, ranks, size), byFlows, cutInto(4<<10), func(c *Config) { c.Delay = 0 })
				// Some rank must at least receive a whole vector.
				if r.Time <= float64(size)*8/100e3 {
					t.Errorf("%s of %d bytes on %d ranks: %v", algorithm, size, ranks, r)
				}
			}
		}
	}
}

func TestFlowsHaveMaxMinFairRates(t *testing.T) {
	// Two share a port, and one of them shares its sender with a third, which takes what is left of that.
	traffic := loadTraffic(t, "from,to,bytes\n0,3,1e9\n1,3,1e9\n2,3,1e9\n0,4,2e9")
	r := run(t, "replay", byFlows, func(c *Config) { c.Traffic, c.Topology = traffic, "star" })
	for _, m := range r.Trace.Messages {
		if want := 3e9 * 8 / 100e9 * 1106 / 1024; math.Abs(m.Latency.Seconds()/want-1) > 0.001 {
			t.Errorf("%+v, want %v s", m, want)
		}
	}
}
