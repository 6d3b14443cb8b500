package sim

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

func TestAMessageAloneHasNoSlowdown(t *testing.T) {
	for _, size := range []float64{1, 1024, 1025, 10_000, 300_000} {
		r := run(t, "workload", func(c *Config) {
			c.Hosts, c.Load, c.Workload = 16, 0.001, &Workload{points: []point{{size, 1}}}
			c.Duration = time.Duration(100 * (size + 100))
		})
		if r.Messages == 0 || math.Abs(r.SlowdownMean-1) > 0.002 {
			t.Errorf("%v bytes: %v", size, r)
		}
	}
}

func TestLoadIsAShareOfTheLink(t *testing.T) {
	r := run(t, "hotspot", using("none", "gbn", "pfc"), lasting(ms), func(c *Config) {
		c.Load, c.Workload = 0.5, &Workload{points: []point{{100, 0.5}, {2000, 1}}}
	})
	if math.Abs(*r.Utilisation-0.5) > 0.04 {
		t.Error(r)
	}
}

func TestEveryCombinationDelivers(t *testing.T) {
	long(t)
	for _, controller := range cc.Names() {
		for i, scheme := range recovery.Names() {
			for j, transport := range []string{"rc", "ud"} {
				r := run(t, "hotspot", using(controller, scheme, "trim"), lasting(ms/2), func(c *Config) {
					c.Transport, c.Host, c.Loss, c.AckLoss, c.Topology = transport, []string{"nic", "socket"}[(i+j)%2], 0.005, 0.005, "leaf-spine"
				})
				if r.Messages == 0 || r.Unfinished > 0 {
					t.Error(r)
				}
			}
		}
	}
}

func TestFlowsOutliveALink(t *testing.T) {
	r := run(t, "multipath", using("none", "irn", "lossy"), senders(1), lasting(2*ms), func(c *Config) { c.FailAt, c.Reroute = ms/10, ms/10 })
	if r.Drops+r.ControlDrops == 0 || r.Goodput < 35 {
		t.Error(r)
	}
}

func TestRunStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Run(ctx, Scenarios[0].Defaults(), func(float64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
