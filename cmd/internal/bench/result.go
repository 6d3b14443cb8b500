package bench

import (
	"cmp"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A Result is what one measurement found.
type Result struct {
	Transport string `json:"transport"`
	Workload
	Connections int  `json:"connections,omitempty"`
	Pollers     int  `json:"pollers,omitempty"`
	TLS         bool `json:"tls,omitempty"`
	// OneWay says that the messages got no replies, and so have no latency.
	OneWay bool `json:"one_way,omitempty"`

	P50Micros float64 `json:"p50_us"`
	// BestP50Micros is that of a comparison's best round.
	BestP50Micros  float64 `json:"best_p50_us,omitempty"`
	P99Micros      float64 `json:"p99_us"`
	MaxMicros      float64 `json:"max_us,omitempty"`
	CallsPerSecond float64 `json:"calls_per_s"`
	GbitPerSecond  float64 `json:"gbit_per_s"`
	// StreamGbitPerSecond is the throughput of a stream beside the calls.
	StreamGbitPerSecond float64 `json:"stream_gbit_per_s,omitempty"`
	// AllocsPerCall and CPUMicrosPerCall count all processes, or the client alone if Target is set.
	AllocsPerCall    float64 `json:"allocs_per_call"`
	CPUMicrosPerCall float64 `json:"cpu_us_per_call"`
	// Errors and Calls count the warm-up too, for comparison with outside counters.
	Errors     int64  `json:"errors"`
	FirstError string `json:"first_error,omitempty"`
	Calls      int64  `json:"calls"`

	// Connection says what Verbatim or UCX chose. Lost counts the client's data packets
	// that Config.Loss dropped, and Resent those that it sent again.
	Connection string `json:"connection,omitempty"`
	Lost       uint64 `json:"lost_packets,omitempty"`
	Resent     uint64 `json:"retransmitted_packets,omitempty"`

	// Mode is that of a group at the end. SenderBytesRatio is the bytes that its
	// sender put on the wire, over those of the payloads.
	Replicas         int        `json:"replicas,omitempty"`
	Mode             mcast.Mode `json:"mode,omitempty"`
	SenderBytesRatio float64    `json:"sender_bytes_ratio,omitempty"`

	// latencies is nil for a stream, and for UCX, which shows only quantiles.
	latencies *recorder
}

func gbits(bytesPerSecond float64) float64 { return bytesPerSecond * 8 / 1e9 }

// combine returns the median of each figure of some rounds, and the sum of each count.
func combine(rounds []Result) Result {
	all := rounds[0]
	all.latencies, all.BestP50Micros = nil, all.P50Micros
	for _, figure := range []func(*Result) *float64{
		func(r *Result) *float64 { return &r.P50Micros },
		func(r *Result) *float64 { return &r.P99Micros },
		func(r *Result) *float64 { return &r.MaxMicros },
		func(r *Result) *float64 { return &r.CallsPerSecond },
		func(r *Result) *float64 { return &r.GbitPerSecond },
		func(r *Result) *float64 { return &r.StreamGbitPerSecond },
		func(r *Result) *float64 { return &r.AllocsPerCall },
		func(r *Result) *float64 { return &r.CPUMicrosPerCall },
	} {
		values := make([]float64, len(rounds))
		for i := range rounds {
			values[i] = *figure(&rounds[i])
		}
		slices.Sort(values)
		*figure(&all) = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	for _, r := range rounds[1:] {
		all.BestP50Micros = min(all.BestP50Micros, r.P50Micros)
		all.Calls, all.Errors, all.FirstError = all.Calls+r.Calls, all.Errors+r.Errors, cmp.Or(all.FirstError, r.FirstError)
		all.Lost, all.Resent = all.Lost+r.Lost, all.Resent+r.Resent
	}
	return all
}

// find returns the result of one system on one workload, or nil.
func find(results []Result, transport string, w Workload) *Result {
	if i := slices.IndexFunc(results, func(r Result) bool { return r.Transport == transport && r.Workload == w }); i >= 0 {
		return &results[i]
	}
	return nil
}
