package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Result is what a run measured. Rates and queues are of its second half, when it has settled,
// or of all of it if it lasted until its traffic ended. Counts are of all of it. What does not
// apply is left out.
type Result struct {
	Scenario   string    `json:"scenario"`
	Model      string    `json:"model"`
	Controller string    `json:"cc,omitempty"`
	Params     cc.Params `json:"cc_params,omitempty"`
	Recovery   string    `json:"recovery,omitempty"`
	Fabric     string    `json:"fabric,omitempty"`
	Routing    string    `json:"routing,omitempty"`
	Queuing    string    `json:"queuing,omitempty"`
	Lanes      int       `json:"lanes,omitempty"`
	Transport  string    `json:"transport,omitempty"`
	Topology   string    `json:"topology"`
	Hosts      int       `json:"hosts"`
	Seed       uint64    `json:"seed"`
	Duration   float64   `json:"duration_ms"`
	Workload   string    `json:"workload,omitempty"`
	MeanSize   float64   `json:"workload_mean_bytes,omitempty"`
	SizeUnit   int64     `json:"workload_unit_bytes,omitempty"`
	Algorithm  string    `json:"algorithm,omitempty"`
	Ranks      int       `json:"ranks,omitempty"`
	Size       cc.Bytes  `json:"size_bytes,omitempty"`

	// Time is how long all flows took, or the mean of the Operations of an allreduce.
	Time       float64 `json:"time_us,omitempty"`
	Operations int     `json:"operations,omitempty"`
	// Bus is an allreduce's Goodput times 2(p-1)/p, as the NCCL tests report it.
	Bus float64 `json:"bus_gbps,omitempty"`

	// Goodput is the payload of all flows, or what the slowest replica got, or a vector's size over its Time.
	Goodput    float64   `json:"goodput_gbps"`
	Flows      []float64 `json:"flow_gbps,omitempty"`
	Tenants    []float64 `json:"tenant_gbps,omitempty"`
	Priorities []float64 `json:"priority_gbps,omitempty"`
	Victim     *float64  `json:"victim_gbps,omitempty"`
	// Jain is the fairness of the long flows, the victim aside, or of tenants for their weights: 1 if they are equal.
	Jain *float64 `json:"jain,omitempty"`
	// Utilisation is the share of the time that the congested port was sending.
	Utilisation *float64 `json:"utilisation,omitempty"`
	// The queue is that port's, or else the longest in the network at each moment.
	QueueMean cc.Bytes `json:"queue_mean_bytes"`
	QueueP99  cc.Bytes `json:"queue_p99_bytes"`
	// PeakBuffer is the most that the switch at the far end of that port's link held of its traffic.
	PeakBuffer cc.Bytes `json:"peak_buffer_bytes,omitempty"`

	Loads
	Latencies
	// Classes are there if the flows have more than one controller.
	Classes []Class `json:"classes,omitempty"`

	*Monitoring
	*Diagnosis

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

// Latencies sum up messages.
type Latencies struct {
	Messages int `json:"messages,omitempty"`
	// Unfinished messages count with the time that they had taken when the run gave up.
	Unfinished   int     `json:"unfinished,omitempty"`
	Mean         float64 `json:"fct_mean_us,omitempty"`
	P99          float64 `json:"fct_p99_us,omitempty"`
	SlowdownMean float64 `json:"slowdown_mean,omitempty"`
	SlowdownP99  float64 `json:"slowdown_p99,omitempty"`
	SmallMean    float64 `json:"small_latency_mean_us,omitempty"`
	SmallP99     float64 `json:"small_latency_p99_us,omitempty"`
}

// A Class is the part of a Result that is about the flows of one controller.
type Class struct {
	Controller string    `json:"cc"`
	Params     cc.Params `json:"cc_params,omitempty"`
	Goodput    float64   `json:"goodput_gbps"`
	Latencies
}

// A Trace is what plots show. Its series divide the run's duration evenly.
type Trace struct {
	Queue []float64 // bytes
	// Goodput is as in Result, and Flows has that of each long flow, tenant or priority.
	Goodput []float64
	Flows   [][]float64
	// Messages are in the order of their starts.
	Messages []Message
}

// A Message is a flow that has a size.
type Message struct {
	// From and To number the hosts as the topology's file does, if there is one.
	From, To   int
	Controller string
	Size       int64
	// Latency is the time from its Start until it had all arrived, or until the run gave up.
	Start, Latency time.Duration
	Finished       bool
	// Slowdown is its latency over that in an idle network.
	Slowdown float64

	id int
}
