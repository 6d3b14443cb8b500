package sim

import (
	"context"
	"errors"
	"math"
	"strings"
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
				r := run(t, "hotspot", using(controller, scheme, "trim"), lasting(ms/4), func(c *Config) {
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

func TestARunEndsWithItsDurationThoughSendersHaveYetToStart(t *testing.T) {
	r := run(t, "incast", only("none"), lasting(ms/10), func(c *Config) { c.Stagger = 10 * ms })
	if len(r.Flows) != 1 || r.Packets > 500 || !strings.Contains(strings.Join(r.Warnings, " "), "never started") {
		t.Error(r)
	}
}

func TestRunsThatCannotBeHeldAreRefused(t *testing.T) {
	for want, test := range map[string]struct {
		scenario string
		change   func(*Config)
	}{
		"million messages":   {"workload", func(c *Config) { c.Workload, c.Duration = builtIn[2], time.Minute }},
		"lower --flows":      {"bcube", func(c *Config) { c.Hosts, c.Flows = 256, []int{10_000} }},
		"connections":        {"allreduce", allReduce("doubling", maxHosts, 1<<20)},
		"needs a Workload":   {"monitor", func(c *Config) { c.Workload = nil }},
		"Weights means":      {"incast", func(c *Config) { c.Weights = []float64{1} }},
		"Size means nothing": {"workload", func(c *Config) { c.Size = 1 }},
	} {
		if _, err := Run(t.Context(), scenarioConfig(t, test.scenario, test.change), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
