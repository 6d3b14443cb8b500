package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// smallMessage bounds the messages whose latency is reported apart.
const smallMessage = 4096

// message describes a flow as if it ended at a time.
func (w *world) message(f *flow, at time.Duration, finished bool) Message {
	m := Message{
		From: int(f.from), To: int(f.to), Controller: w.classes[f.class].controller, Size: f.size,
		Start: f.start, Latency: at - f.start, Finished: finished, id: f.id,
	}
	m.Slowdown = float64(m.Latency) / float64(max(f.ideal, 1))
	if wiring := w.cfg.Wiring; wiring != nil {
		m.From, m.To = wiring.nodes[m.From], wiring.nodes[m.To]
	}
	return m
}

func (m *meter) result() *Result {
	c := m.cfg
	r := &Result{Scenario: c.Scenario, Model: c.Model, Topology: c.Topology, Hosts: len(m.net.Hosts()), Seed: c.Seed, Size: c.Size}
	if m.job == nil {
		m.describeMessages(r)
	}
	r.Trace.Queue, r.Trace.Goodput = m.queue, m.series(m.total)

	first, last, queue := m.readings[len(m.readings)/2], m.readings[len(m.readings)-1], m.queue[len(m.queue)/2:]
	if c.openEnded() {
		m.read()
		first, last, queue = m.readings[0], m.readings[len(m.readings)-1], m.queue
		if len(r.Trace.Messages) > 0 {
			end := slices.MaxFunc(r.Trace.Messages, func(a, b Message) int { return cmp.Compare(a.Start+a.Latency, b.Start+b.Latency) })
			last.at = end.Start + end.Latency
			r.Time = microseconds(last.at)
		}
	}
	rate := func(count func(reading) int64) float64 {
		return round(gbps(count(last)-count(first), last.at-first.at))
	}
	r.Duration, r.Goodput = float64(last.at)/float64(time.Millisecond), rate(m.total)
	r.QueueMean, r.QueueP99, r.PeakBuffer = cc.Bytes(mean(queue)), cc.Bytes(p99(queue)), m.peak
	if m.bottleneck != nil && c.Model == "packet" && last.at > first.at {
		// A packet counts as it starts to leave, so the last may reach beyond the run.
		r.Utilisation = new(round(min(float64(cc.RateOf(last.sent-first.sent, last.at-first.at)/m.bottleneck.Link().Rate), 1)))
	}
	var rates []float64
	for i := range last.groups {
		count := func(r reading) int64 { return r.group(i) }
		rates, r.Trace.Flows = append(rates, rate(count)), append(r.Trace.Flows, m.series(count))
	}
	m.describeFlows(r, rates)
	for i, k := range m.classes {
		if len(m.classes) > 1 {
			own := slices.DeleteFunc(slices.Clone(r.Trace.Messages), func(m Message) bool { return m.Controller != k.controller })
			r.Classes = append(r.Classes, Class{k.controller, k.plan.Params(), rate(func(r reading) int64 { return r.classes[i] }), summarise(own)})
		}
	}
	if m.job != nil {
		m.job.report(r)
	}
	if m.monitor != nil {
		r.Monitoring = m.monitor.report()
	}
	m.model.report(r)
	m.describeLanes(r)
	r.Warnings = append(r.Warnings, m.warnings(r)...)
	if c.Traffic != nil {
		for i := range r.Trace.Messages {
			r.Trace.Messages[i].Start += c.Traffic.first
		}
	}
	return r
}

func (m *meter) describeFlows(r *Result, rates []float64) {
	shares := slices.Clone(rates)
	switch c := m.cfg; {
	case len(rates) == 0:
		return
	case c.Weights != nil:
		r.Tenants = rates
		for i := range shares {
			shares[i] /= c.Weights[i]
		}
	case m.bySender:
		r.Priorities, shares = rates, shares[min(c.Stopped, len(shares)):]
	case slices.ContainsFunc(m.flows, func(f *flow) bool { return f.victim }):
		r.Flows, r.Victim, shares = rates, &rates[len(rates)-1], shares[:len(shares)-1]
	default:
		r.Flows = rates
	}
	var sum, squares float64
	for _, share := range shares {
		sum, squares = sum+share, squares+share*share
	}
	if sum > 0 {
		r.Jain = new(round(sum * sum / (float64(len(shares)) * squares)))
	}
}

func (m *meter) describeMessages(r *Result) {
	if sizes := m.cfg.Workload; sizes != nil {
		r.Workload, r.MeanSize, r.SizeUnit = sizes.Name, round(sizes.Mean()), sizes.unit
	}
	messages := m.messages
	for _, f := range m.flows {
		if f.size != endless {
			messages = append(messages, m.message(f, m.now, false))
		}
	}
	slices.SortFunc(messages, func(a, b Message) int { return cmp.Compare(a.id, b.id) })
	r.Trace.Messages, r.Latencies = messages, summarise(messages)
}

func summarise(messages []Message) Latencies {
	var all, slowdowns, small []float64
	unfinished := 0
	for _, m := range messages {
		all, slowdowns = append(all, microseconds(m.Latency)), append(slowdowns, m.Slowdown)
		if m.Size <= smallMessage {
			small = append(small, microseconds(m.Latency))
		}
		if !m.Finished {
			unfinished++
		}
	}
	return Latencies{
		Messages: len(messages), Unfinished: unfinished, Mean: round(mean(all)), P99: round(p99(all)),
		SlowdownMean: round(mean(slowdowns)), SlowdownP99: round(p99(slowdowns)), SmallMean: round(mean(small)), SmallP99: round(p99(small)),
	}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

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
