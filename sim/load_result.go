package sim

import (
	"math/bits"
	"slices"
	"time"
)

// Loads are the part of a Result that is about the scenario load. Each is a share of a host's
// link, as a mean over the hosts that send. A latency includes the wait in the host.
type Loads struct {
	Pattern      string   `json:"traffic,omitempty"`
	OfferedLoad  float64  `json:"offered_load,omitempty"`
	AcceptedLoad *float64 `json:"accepted_load,omitempty"`
	LatencyMean  float64  `json:"latency_mean_us,omitempty"`
	LatencyP99   float64  `json:"latency_p99_us,omitempty"`
	// Victims are the hosts that do not send to a hotspot.
	VictimLoad        *float64 `json:"victim_accepted_load,omitempty"`
	VictimLatencyMean float64  `json:"victim_latency_mean_us,omitempty"`
	VictimLatencyP99  float64  `json:"victim_latency_p99_us,omitempty"`
	// ClassShares divide what was accepted, a hotspot's packets aside, among the service classes.
	ClassShares []float64 `json:"class_shares,omitempty"`
}

// A tally counts the packets that have reached the hosts of one partition: all that have
// arrived, and then those that are measured.
type tally struct {
	arrived      int64
	all, victims histogram
	classes      []int64
}

// A histogram keeps the first histogramBits of each latency, which is within 1%.
type histogram struct {
	buckets []int64
	count   int64
	sum     float64
}

const histogramBits = 8

func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-histogramBits, 0)
	h.put(shift<<histogramBits|int(d>>shift), 1)
	h.sum += float64(d)
}

func (h *histogram) put(bucket int, count int64) {
	if missing := bucket + 1 - len(h.buckets); missing > 0 {
		h.buckets = append(h.buckets, make([]int64, missing)...)
	}
	h.buckets[bucket] += count
	h.count += count
}

func (h *histogram) merge(other *histogram) {
	for bucket, count := range other.buckets {
		h.put(bucket, count)
	}
	h.sum += other.sum
}

// latencies are in microseconds.
func (h *histogram) latencies() (mean, p99 float64) {
	var below int64
	for bucket, count := range h.buckets {
		below += count
		if 100*below >= 99*h.count {
			d := time.Duration(bucket%(1<<histogramBits)) << (bucket >> histogramBits)
			return round(h.sum / float64(h.count) / float64(time.Microsecond)), round(microseconds(d))
		}
	}
	return 0, 0
}

func (in *injection) report(r *Result) {
	c, sum := in.w.cfg, tally{classes: make([]int64, in.classes)}
	for _, t := range in.tallies {
		sum.all.merge(&t.all)
		sum.victims.merge(&t.victims)
		for class, count := range t.classes {
			sum.classes[class] += count
		}
	}
	load := func(packets int64, hosts int) float64 {
		return round(float64(packets) * in.packetTime() / float64(in.end-in.middle) / float64(hosts))
	}
	r.Pattern, r.OfferedLoad, r.AcceptedLoad = c.Pattern, c.Load, new(load(sum.all.count, in.senders))
	r.LatencyMean, r.LatencyP99 = sum.all.latencies()
	if c.Pattern == "hotspot" {
		r.VictimLoad = new(load(sum.victims.count, in.victims))
		r.VictimLatencyMean, r.VictimLatencyP99 = sum.victims.latencies()
	}
	if c.Weights != nil {
		for _, count := range sum.classes {
			r.ClassShares = append(r.ClassShares, round(float64(count)/float64(max(sum.victims.count, 1))))
		}
		// A class that is served in full leaves the rest of its share to the others.
		const nearly = 0.97
		if full := nearly * c.Load / float64(in.classes); load(slices.Max(sum.classes), in.victims) > full && load(slices.Min(sum.classes), in.victims) < full {
			r.Warnings = append(r.Warnings, "a class got all that it offered, so the shares are not those of the weights; raise --load, which may be above 1")
		}
	}
	counters := in.w.net.Counters()
	r.Fabric, r.Routing, r.Pauses, r.Drops, r.Hops = c.Fabric, c.Routing, counters.Pauses, counters.Drops, counters.Hops
	r.Packets, r.Deadlocked = uint64(sum.all.count), in.w.net.Drain() > 0
	if !r.Deadlocked && (sum.all.count < enoughPackets*int64(in.senders) || r.LatencyMean > microseconds(c.Duration)/4) {
		r.Warnings = append(r.Warnings, "the run is too short for the load to settle; lengthen --duration")
	}
}
