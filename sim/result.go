package sim

import (
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// smallMessage bounds the messages whose latency is reported.
const smallMessage = 4096

// A Result is what a run measured. Rates and queues are of its second half, when
// it has settled, and counts are of all of it. What does not apply is left out.
type Result struct {
	Scenario   string    `json:"scenario"`
	Controller string    `json:"cc"`
	Params     cc.Params `json:"cc_params,omitempty"`
	Recovery   string    `json:"recovery"`
	Fabric     string    `json:"fabric"`
	Transport  string    `json:"transport"`
	Topology   string    `json:"topology"`
	Hosts      int       `json:"hosts"`
	Seed       uint64    `json:"seed"`
	Duration   float64   `json:"duration_ms"`
	Workload   string    `json:"workload,omitempty"`
	MeanSize   float64   `json:"workload_mean_bytes,omitempty"`
	SizeUnit   int64     `json:"workload_unit_bytes,omitempty"`

	// Goodput is the payload of all flows, or what the slowest replica got.
	Goodput float64   `json:"goodput_gbps"`
	Flows   []float64 `json:"flow_gbps,omitempty"`
	Victim  *float64  `json:"victim_gbps,omitempty"`
	// Jain is the fairness of the long flows, the victim aside: 1 if they are equal.
	Jain *float64 `json:"jain,omitempty"`
	// Utilisation is the share of the time that the congested port was sending.
	Utilisation *float64 `json:"utilisation,omitempty"`
	// The queue is that port's, or else the longest in the network at each moment.
	QueueMean cc.Bytes `json:"queue_mean_bytes"`
	QueueP99  cc.Bytes `json:"queue_p99_bytes"`

	Messages int `json:"messages,omitempty"`
	// Unfinished messages count with the time that they had taken when the run gave up.
	Unfinished   int     `json:"unfinished,omitempty"`
	SlowdownMean float64 `json:"slowdown_mean,omitempty"`
	SlowdownP99  float64 `json:"slowdown_p99,omitempty"`
	SmallMean    float64 `json:"small_latency_mean_us,omitempty"`
	SmallP99     float64 `json:"small_latency_p99_us,omitempty"`

	Pauses       uint64 `json:"pauses"`
	Drops        uint64 `json:"drops"`
	ControlDrops uint64 `json:"control_drops"`
	Trims        uint64 `json:"trims"`
	Marks        uint64 `json:"marks"`
	Packets      uint64 `json:"packets"`
	Resent       uint64 `json:"retransmitted_packets"`
	// Needless is how many more packets were resent than dropped or trimmed.
	Needless   uint64 `json:"needless_retransmissions"`
	Timeouts   uint64 `json:"timeouts"`
	Deadlocked bool   `json:"deadlocked"`
	Hops       uint64 `json:"packet_hops"`

	// Warnings say where the rest may not mean what it seems to.
	Warnings []string `json:"warnings,omitempty"`

	Trace Trace `json:"-"`
}

// A Trace is what plots show. Its series divide the run's duration evenly.
type Trace struct {
	Queue []float64 // bytes
	// Goodput is as in Result, and Flows has that of each long flow.
	Goodput  []float64
	Flows    [][]float64
	Messages []Message
}

// A meter watches a world.
type meter struct {
	*world
	ports []*fabric.Port
	trace Trace
	// What had been delivered at the last point, in all and by each long flow.
	total int64
	each  []int64
	// What the bottleneck had sent half-way, and at the end.
	halfSent, sent cc.Bytes
}

func newMeter(w *world) *meter {
	m := &meter{world: w, ports: []*fabric.Port{w.bottleneck}}
	if w.bottleneck == nil {
		m.ports = w.net.Ports()
	}
	if w.cfg.Workload == nil {
		m.each, m.trace.Flows = make([]int64, len(w.flows)), make([][]float64, len(w.flows))
	}
	return m
}

// sample takes the i-th sample, from 1.
func (m *meter) sample(i int) {
	var queue cc.Bytes
	for _, p := range m.ports {
		queue = max(queue, p.Queue())
	}
	m.trace.Queue = append(m.trace.Queue, float64(queue))
	m.sent = m.ports[0].Sent()
	if i == samples/2 {
		m.halfSent = m.sent
	}
	if i%(samples/ratePoints) != 0 {
		return
	}
	gbps := func(now int64, before *int64) float64 {
		bytes := now - *before
		*before = now
		return float64(8*bytes*ratePoints) / float64(m.cfg.Duration)
	}
	total := m.delivered
	for j := range m.each {
		m.trace.Flows[j] = append(m.trace.Flows[j], gbps(m.flows[j].delivered, &m.each[j]))
		if m.cfg.Scenario == "replicate" {
			total = min(total, m.flows[j].delivered)
		}
	}
	m.trace.Goodput = append(m.trace.Goodput, gbps(total, &m.total))
}

func (m *meter) result() *Result {
	c, counters, stats := m.cfg, m.net.Counters(), m.stats()
	queue := secondHalf(m.trace.Queue)
	r := &Result{
		Scenario: c.Scenario, Controller: c.Controller, Params: m.plan.Params(), Recovery: c.Recovery, Fabric: c.Fabric,
		Transport: c.Transport, Topology: c.Topology, Hosts: len(m.machines), Seed: c.Seed,
		Duration: float64(c.Duration) / float64(time.Millisecond),
		Goodput:  round(mean(secondHalf(m.trace.Goodput))), QueueMean: cc.Bytes(mean(queue)), QueueP99: cc.Bytes(p99(queue)),
		Pauses: counters.Pauses, Drops: counters.Drops, ControlDrops: counters.ControlDrops, Trims: counters.Trims, Marks: counters.Marks,
		Packets: stats.Packets, Resent: stats.Retransmissions, Timeouts: stats.Timeouts, Hops: counters.Hops, Trace: m.trace,
	}
	r.Needless = r.Resent - min(r.Resent, r.Drops+r.Trims)
	if m.bottleneck != nil {
		// A packet counts as it starts to leave, so the last may reach beyond the run.
		r.Utilisation = new(round(min(float64(cc.RateOf(m.sent-m.halfSent, c.Duration/2)/m.bottleneck.Link().Rate), 1)))
	}
	if c.Workload == nil {
		m.describeFlows(r)
	} else {
		m.describeMessages(r)
	}
	for _, machine := range m.machines {
		if machine != nil {
			machine.stopped = true
		}
	}
	r.Deadlocked = m.net.Drain() > 0
	r.Warnings = m.warnings(r)
	return r
}

func (m *meter) describeFlows(r *Result) {
	var count, sum, squares float64
	for i, series := range m.trace.Flows {
		rate := mean(secondHalf(series))
		r.Flows = append(r.Flows, round(rate))
		if m.flows[i] == m.victim {
			r.Victim = new(round(rate))
		} else {
			count, sum, squares = count+1, sum+rate, squares+rate*rate
		}
	}
	if sum > 0 {
		r.Jain = new(round(sum * sum / (count * squares)))
	}
}

func (m *meter) describeMessages(r *Result) {
	r.SizeUnit = m.cfg.Workload.unit
	r.Workload, r.MeanSize, r.Unfinished = m.cfg.Workload.Name, round(m.cfg.Workload.Mean()), len(m.flows)
	r.Trace.Messages = m.messages
	for _, t := range m.flows {
		r.Trace.Messages = append(r.Trace.Messages, t.message())
	}
	var slowdowns, small []float64
	for _, message := range r.Trace.Messages {
		slowdowns = append(slowdowns, message.Slowdown)
		if message.Size <= smallMessage {
			small = append(small, float64(message.Latency)/float64(time.Microsecond))
		}
	}
	r.Messages, r.SlowdownMean, r.SlowdownP99 = len(slowdowns), round(mean(slowdowns)), round(p99(slowdowns))
	r.SmallMean, r.SmallP99 = round(mean(small)), round(p99(small))
}

func secondHalf(series []float64) []float64 { return series[len(series)/2:] }

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(max(len(values), 1))
}

func p99(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[(99*len(values)-1)/100]
}

// round drops the digits that mean nothing.
func round(x float64) float64 { return math.Round(x*1e4) / 1e4 }
