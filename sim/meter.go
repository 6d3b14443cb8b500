package sim

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A run looks at the queues up to maxSamples times, and at the flows' rates in ratePoints of them.
const (
	maxSamples = 2000
	ratePoints = 50
)

// A meter watches a world, at even intervals.
type meter struct {
	*world
	ports []*fabric.Port
	// A timed run has so many samples. One that is open-ended doubles its interval whenever it has maxSamples.
	samples  int
	interval time.Duration
	// Every so many samples there is a reading.
	every    int
	queue    []float64
	readings []reading
	// peak is the most that the far end of the bottleneck's link has held.
	peak cc.Bytes
}

// A reading has what had been delivered by a time, to each class and each group of long
// flows, and what the bottleneck had sent.
type reading struct {
	at              time.Duration
	classes, groups []int64
	sent            cc.Bytes
}

func newMeter(w *world) *meter {
	m := &meter{world: w, ports: []*fabric.Port{w.bottleneck}, samples: maxSamples, every: maxSamples / ratePoints}
	if w.cfg.Model == "flow" {
		m.ports = nil
	} else if w.bottleneck == nil {
		m.ports = w.net.Ports()
	}
	// Partitions stop for a sample, so one for each of their windows is enough.
	lookahead := w.net.Lookahead()
	if w.cfg.openEnded() {
		m.interval, m.every = max(lookahead, time.Microsecond), 10
	} else if lookahead > 0 && w.cfg.Duration < maxSamples*lookahead {
		m.every = max(int(w.cfg.Duration/lookahead)/ratePoints, 1)
		m.samples = max(min(int(w.cfg.Duration/lookahead)&^1, m.every*ratePoints), 2)
	}
	m.read()
	return m
}

// due is the time of the next sample.
func (m *meter) due() time.Duration {
	next := time.Duration(len(m.queue) + 1)
	switch {
	case m.interval > 0:
		return next * m.interval
	case len(m.queue) < m.samples:
		return m.cfg.Duration * next / time.Duration(m.samples)
	}
	return math.MaxInt64
}

func (m *meter) runTimed(ctx context.Context, progress func(float64)) {
	for len(m.queue) < m.samples && m.going(ctx) {
		m.advance(m.due())
		m.sampleIfDue()
		progress(m.landedShare() * float64(m.now) / float64(m.cfg.Duration))
	}
}

func (m *meter) sampleIfDue() {
	if m.now < m.due() {
		return
	}
	var longest cc.Bytes
	for _, p := range m.ports {
		longest = max(longest, p.Queue())
	}
	m.queue = append(m.queue, float64(longest))
	if m.bottleneck != nil {
		m.peak = max(m.peak, m.bottleneck.Peer().Held())
	}
	if len(m.queue)%m.every == 0 {
		m.read()
	}
	if m.interval > 0 && len(m.queue) == maxSamples {
		m.interval, m.queue, m.readings = 2*m.interval, everyOther(m.queue[1:]), everyOther(m.readings)
	}
}

func everyOther[T any](all []T) (kept []T) {
	for i := 0; i < len(all); i += 2 {
		kept = append(kept, all[i])
	}
	return kept
}

func (m *meter) read() {
	m.model.settle()
	r := reading{at: m.now, classes: slices.Clone(m.landedBy)}
	for _, f := range m.flows {
		r.classes[f.class] += f.delivered
		if f.size == endless {
			for len(r.groups) <= f.group {
				r.groups = append(r.groups, 0)
			}
			r.groups[f.group] += f.delivered
		}
	}
	if m.bottleneck != nil {
		r.sent = m.bottleneck.Sent()
	}
	m.readings = append(m.readings, r)
}

// total is what counts as goodput.
func (m *meter) total(r reading) (sum int64) {
	if m.cfg.Scenario == "replicate" && len(r.groups) > 0 {
		return slices.Min(r.groups)
	}
	for _, n := range r.classes {
		sum += n
	}
	return sum
}

func (r reading) group(i int) int64 {
	if i < len(r.groups) {
		return r.groups[i]
	}
	return 0
}

func gbps(bytes int64, d time.Duration) float64 { return 8 * float64(bytes) / float64(max(d, 1)) }

// series is the rate of a count between each two readings.
func (m *meter) series(count func(reading) int64) (rates []float64) {
	for i, r := range m.readings[1:] {
		rates = append(rates, gbps(count(r)-count(m.readings[i]), r.at-m.readings[i].at))
	}
	return rates
}
