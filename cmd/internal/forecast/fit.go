package forecast

import (
	"context"
	"math"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim"
)

// A Check compares the formula with a packet run that it was not fitted to.
type Check struct {
	// Link is "inside" or "network".
	Link     string   `json:"link"`
	Ranks    int      `json:"ranks"`
	Bytes    cc.Bytes `json:"bytes"`
	Packets  float64  `json:"packets_us"`
	Forecast float64  `json:"forecast_us"`
	// Error is the share by which the forecast is too long.
	Error float64 `json:"error"`
}

// A trial is a ring allreduce.
type trial struct {
	ranks int
	bytes cc.Bytes
}

var (
	// The two constants follow from two runs. The others differ from them in both ranks and size.
	fitted = [2]trial{{4, 16 << 10}, {4, 32 << 20}}
	unseen = []trial{{2, 64 << 20}, {3, 3 << 20}, {8, 256 << 10}, {8, 24 << 20}, {16, 8 << 20}}
)

// A Fabric is a kind of link, and the controller that runs on it.
type Fabric struct {
	Name string
	// Config is that of an allreduce, but for its ranks and its size.
	Config sim.Config
	// MaxRanks is the most that can share it.
	MaxRanks int
}

func (f *Fabric) run(ctx context.Context, t trial) (microseconds float64, err error) {
	cfg := f.Config
	cfg.Algorithm, cfg.Hosts, cfg.Size, cfg.Segment = "ring", t.ranks, t.bytes, segment
	if cfg.Topology == "leaf-spine" {
		cfg.Leaves = t.ranks // so that every message crosses a spine
	}
	r, err := sim.Run(ctx, cfg, nil)
	if err != nil {
		return 0, err
	}
	return r.Time, nil
}

// Fit finds the cost of a message from packet runs, and tries it on others.
func (f *Fabric) Fit(ctx context.Context) (cost Cost, checks []Check, err error) {
	var perStep, chunk [2]float64
	for i, t := range fitted {
		whole, err := f.run(ctx, t)
		if err != nil {
			return cost, nil, err
		}
		perStep[i], chunk[i] = whole/float64(2*(t.ranks-1)), float64(t.bytes)/float64(t.ranks)
	}
	// Alpha is nearly all of the small run, so each constant soon settles from the other.
	count, size := turns(chunk[1])
	for range 8 {
		cost.Beta = max(min(perStep[1]/chunk[1], (perStep[1]/count-cost.Alpha)/size), 0)
		cost.Alpha = max(perStep[0]-chunk[0]*cost.Beta, 0)
	}
	for _, t := range unseen {
		if t.ranks > max(f.MaxRanks, 2) {
			continue
		}
		packets, err := f.run(ctx, t)
		if err != nil {
			return cost, nil, err
		}
		forecast := cost.time(AllReduce, t.ranks, float64(t.bytes))
		checks = append(checks, Check{f.Name, t.ranks, t.bytes, packets, math.Round(forecast*1e3) / 1e3, math.Round((forecast/packets-1)*1e4) / 1e4})
	}
	return cost, checks, nil
}
