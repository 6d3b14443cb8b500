package cctest

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
)

var (
	builtIn    = []string{"swift", "timely", "pcrp", "hncc", "udmp", "dctcp", "dcqcn", "hpcc"}
	delayBased = builtIn[:5]
	markBased  = builtIn[5:7]
	// The default keeps no bound on a queue that it shares.
	withDefault = append([]string{cc.Default}, builtIn...)
)

// bounds are what an outcome must keep within. Zero fields are not checked.
type bounds outcome

func (b bounds) check(t *testing.T, o outcome) {
	t.Helper()
	if o.utilisation < b.utilisation || o.jain < b.jain || b.imbalance > 0 && o.imbalance > b.imbalance ||
		b.queue > 0 && o.queue > b.queue || b.resent > 0 && o.resent > b.resent {
		t.Errorf("got %v; the bounds are %v", o, outcome(b))
	}
}

func each(t *testing.T, controllers []string, test func(t *testing.T, controller string)) {
	t.Helper()
	for _, name := range controllers {
		// The race detector is slow, and one goroutine has no races.
		if !heap.Poisons || name == cc.Default {
			t.Run(name, func(t *testing.T) { test(t, name) })
		}
	}
}

func TestClosedLoop(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name        string
		controllers []string
		scenario
		want bounds
	}{
		{"10Mbps alone", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 10 * mbps, Delay: 10 * us, Queue: 100e3},
			mtu:        4096, senders: 1, warmUp: time.Second, measure: 4 * time.Second,
		}, bounds{utilisation: 0.85, resent: 0.02}},
		{"10Mbps marking", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 10 * mbps, Delay: 500 * us, Queue: 100e3, MarkMin: 15e3, MarkMax: 15e3},
			mtu:        1024, senders: 2, stagger: time.Second, warmUp: time.Second, measure: 4 * time.Second,
		}, bounds{utilisation: 0.85, imbalance: 1.5, queue: 20e3}},

		// Deep buffers without marks, as tc tbf has. The second flow never finds
		// the queue empty.
		{"100Mbps late starter", delayBased, scenario{
			bottleneck: vnet.Link{Rate: 100 * mbps, Delay: 10 * us, Queue: 600e3},
			mtu:        4096, senders: 2, stagger: 200 * ms, warmUp: 200 * ms, measure: time.Second,
		}, bounds{utilisation: 0.9, imbalance: 1.5, queue: 100e3}},
		{"100Mbps late starter with gbn", delayBased, scenario{
			bottleneck: vnet.Link{Rate: 100 * mbps, Delay: 10 * us, Queue: 600e3}, recovery: "gbn",
			mtu: 1024, senders: 2, stagger: 200 * ms, warmUp: 200 * ms, measure: 500 * ms,
		}, bounds{utilisation: 0.9, imbalance: 1.5, queue: 40e3}},
		{"1Gbps late starter", delayBased, scenario{
			bottleneck: vnet.Link{Rate: gbps, Delay: 10 * us, Queue: 4e6},
			mtu:        1024, senders: 2, stagger: 30 * ms, warmUp: 100 * ms, measure: 100 * ms,
		}, bounds{utilisation: 0.9, imbalance: 1.5, queue: 150e3}},
		{"10ms path late starter", delayBased, scenario{
			bottleneck: vnet.Link{Rate: 100 * mbps, Delay: 2500 * us, Queue: 600e3},
			mtu:        1024, senders: 2, stagger: 500 * ms, warmUp: 2 * time.Second, measure: time.Second,
		}, bounds{utilisation: 0.9, imbalance: 1.5, queue: 100e3}},

		{"100Gbps alone is full within 200us", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 100 * gbps, Delay: 2 * us}, access: 100 * gbps,
			mtu: 4096, senders: 1, warmUp: 200 * us, measure: ms,
		}, bounds{utilisation: 0.97}},
		{"100Gbps marking", markBased, scenario{
			bottleneck: vnet.Link{Rate: 100 * gbps, Delay: 2 * us, Queue: 8e6, MarkMin: 100e3, MarkMax: 600e3},
			mtu:        4096, senders: 4, warmUp: 5 * ms, measure: 5 * ms,
		}, bounds{utilisation: 0.85, jain: 0.95, queue: 300e3}},
		{"100Gbps with a fabric's host_delay", builtIn[:1], scenario{
			bottleneck: vnet.Link{Rate: 100 * gbps, Delay: 2 * us, Queue: 8e6}, params: cc.Params{"host_delay": "25us"},
			mtu: 4096, senders: 4, warmUp: 5 * ms, measure: 5 * ms,
		}, bounds{utilisation: 0.95, jain: 0.95, queue: 400e3}},

		// These buffers overflow long before any delay shows.
		{"shallow buffer", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 100e3},
			mtu:        4096, senders: 4, warmUp: 10 * ms, measure: 30 * ms,
		}, bounds{utilisation: 0.9, jain: 0.85, resent: 0.07}},
		{"shallow buffer, go-back-N", withDefault[:2], scenario{
			bottleneck: vnet.Link{Rate: 25 * gbps, Delay: 5 * us, Queue: 1e6}, recovery: "gbn",
			mtu: 4096, senders: 2, warmUp: 10 * ms, measure: 30 * ms,
		}, bounds{utilisation: 0.9, jain: 0.9, resent: 0.07}},
		{"hardly any buffer", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 100 * mbps, Delay: 10 * us, Queue: 5000}, access: 10 * gbps,
			mtu: 1024, senders: 1, warmUp: 100 * ms, measure: 300 * ms,
		}, bounds{utilisation: 0.9, resent: 0.07}},
		{"trimming", withDefault, scenario{
			bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 100e3, Trim: true}, recovery: "dcp",
			mtu: 4096, senders: 8, warmUp: 10 * ms, measure: 20 * ms,
		}, bounds{utilisation: 0.9, jain: 0.9, resent: 0.12}},

		{"incast", delayBased, scenario{
			bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 2e6},
			mtu:        4096, senders: 100, warmUp: 30 * ms, measure: 50 * ms,
		}, bounds{utilisation: 0.9, jain: 0.85, resent: 0.08}},
		// The buffer stays full, so some flows never see the queue that they lose packets to.
		{"incast by default", withDefault[:1], scenario{
			bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 2e6},
			mtu:        4096, senders: 100, warmUp: 30 * ms, measure: 50 * ms,
		}, bounds{utilisation: 0.9, jain: 0.75, resent: 0.08}},
		{"incast marking", markBased, scenario{
			bottleneck: vnet.Link{Rate: 10 * gbps, Delay: 5 * us, Queue: 2e6, MarkMin: 100e3, MarkMax: 100e3},
			mtu:        4096, senders: 100, warmUp: 30 * ms, measure: 50 * ms,
		}, bounds{utilisation: 0.8, jain: 0.95, queue: 500e3}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			each(t, test.controllers, func(t *testing.T, name string) { test.want.check(t, test.run(t, name)) })
		})
	}
}

// A flow that has never seen the queue empty takes it for part of the path, and a drain
// shows it only its own part. It keeps up to a third of the link, for good.
func TestLateStarters(t *testing.T) {
	t.Parallel()
	const stagger = 30 * ms
	fixed := cc.Params{"base_target": "500us"}
	// The seeds are the worst that are known for swift, udmp and timely.
	worst, one := []uint64{7, 3, 12}, []uint64{1}
	for _, test := range []struct {
		name        string
		controllers []string
		seeds       []uint64
		senders     int
		stagger     time.Duration
		params      cc.Params
		want        bounds
	}{
		{"five", []string{"swift", "timely", "udmp"}, worst, 5, stagger, nil, bounds{imbalance: 2.1, jain: 0.9, queue: 400e3}},
		{"five with reservations", []string{"pcrp", "hncc"}, one, 5, stagger, nil, bounds{imbalance: 1.05, queue: 100e3}},
		{"five together", []string{"swift"}, one, 5, 0, nil, bounds{imbalance: 1.05, queue: 200e3}},
		{"sixteen", []string{"swift"}, one, 16, stagger, nil, bounds{queue: 2e6}},
		{"sixteen with a base_target", []string{"swift"}, one, 16, stagger, fixed, bounds{imbalance: 1.05, queue: 150e3}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := scenario{
				bottleneck: vnet.Link{Rate: gbps, Delay: 10 * us, Queue: 4e6}, params: test.params,
				mtu: 4096, senders: test.senders, stagger: test.stagger, warmUp: 200 * ms, measure: 200 * ms,
			}
			test.want.utilisation = 0.9
			each(t, test.controllers, func(t *testing.T, name string) {
				for _, s.seed = range test.seeds {
					test.want.check(t, s.run(t, name))
				}
			})
		})
	}
}

// softwareHosts is loopback between two processes: they work in batches, and
// lose their cores now and then.
var softwareHosts = scenario{
	bottleneck: vnet.Link{Rate: 25 * gbps, Delay: 2 * us}, mtu: 4096, senders: 1, measure: 60 * ms,
	away: func(random *rand.Rand) time.Duration {
		if random.IntN(300) == 0 {
			return ms + time.Duration(random.Int64N(int64(9*ms)))
		}
		return time.Duration(random.Int64N(int64(80 * us)))
	},
}

func TestDefaultCostsLittleOnAnIdlePath(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"gbn", "rack"} {
		t.Run(scheme, func(t *testing.T) {
			s := softwareHosts
			s.recovery = scheme
			bounds{utilisation: 0.95 * s.run(t, "none").utilisation}.check(t, s.run(t, cc.Default))
		})
	}
}

func TestRandomLossCostsLittle(t *testing.T) {
	t.Parallel()
	lossy := softwareHosts
	lossy.loss = 0.01
	want := bounds{utilisation: 0.7 * softwareHosts.run(t, "none").utilisation, resent: 0.015}
	each(t, withDefault, func(t *testing.T, name string) { want.check(t, lossy.run(t, name)) })
}
