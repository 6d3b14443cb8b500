package sim

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/wavesketch"
)

const (
	// An event ends after eventGap without a sample, or in truth without a queue.
	eventGap = 50 * time.Microsecond
	// A replay shows up to replayFlows, from replayMargin before its event until as long after.
	replayFlows, replayMargin = 6, 200 * time.Microsecond
)

// A PeakRecall is the share of events that were seen, of those whose queues reached between half of Peak and Peak.
type PeakRecall struct {
	Peak   cc.Bytes `json:"peak_bytes"`
	Events int      `json:"events"`
	Recall float64  `json:"recall"`
}

// A Replay is a congestion event as an analyser rebuilds it, beside the truth. Its series have a value
// for each Window from Start.
type Replay struct {
	Link          string
	Start, Window time.Duration
	// Samples are the times of the mirrored marks, and Flows those that they belong to.
	Samples []time.Duration
	Flows   []string
	// Rebuilt and Exact have the rate of each of those, in Gb/s.
	Rebuilt, Exact [][]float64
	// Queue is the true one in bytes, or 0 while it is too short for marks.
	Queue []float64
}

// firstShown returns, for each port, the samples that no earlier port has mirrored. A mark stays on its packet.
func (m *monitor) firstShown() [][]mirrored {
	type packet struct {
		flow flowKey
		psn  uint32
	}
	first := make(map[packet]time.Duration)
	for _, port := range m.ports {
		for _, s := range port.mirrored {
			if at, seen := first[packet{s.flow, s.psn}]; !seen || s.at < at {
				first[packet{s.flow, s.psn}] = s.at
			}
		}
	}
	samples := make([][]mirrored, len(m.ports))
	for i, port := range m.ports {
		samples[i] = slices.DeleteFunc(slices.Clone(port.mirrored), func(s mirrored) bool { return first[packet{s.flow, s.psn}] != s.at })
	}
	return samples
}

// runs cuts what is in order of time wherever it has a gap that ends an event.
func runs[T any](all []T, at func(T) time.Duration) (events [][]T) {
	start := 0
	for i := range all {
		if i+1 == len(all) || at(all[i+1])-at(all[i]) > eventGap {
			events, start = append(events, all[start:i+1]), i+1
		}
	}
	return events
}

func (q queuePeak) at() time.Duration { return time.Duration(q.window) * wavesketch.Window }

func (m *monitor) judgeEvents(r *Monitoring) {
	upper, samples := m.cfg.marking().Max, m.firstShown()
	// Bins of peaks double, and one starts at the upper threshold.
	const smallest = 16
	var events, seen [64]int
	heavySeen, mirroredBytes, switches := 0, 0, make(map[string]bool)
	var busiest []mirrored
	var busiestPort *monitoredPort
	for i := range m.ports {
		port := &m.ports[i]
		if port.Port == nil {
			continue
		}
		switches[port.Owner()] = true
		for _, s := range port.mirrored {
			mirroredBytes += int(s.bytes)
		}
		for _, truth := range runs(port.queues, queuePeak.at) {
			peak := slices.MaxFunc(truth, func(a, b queuePeak) int { return cmp.Compare(a.bytes, b.bytes) }).bytes
			next, _ := slices.BinarySearchFunc(samples[i], truth[0].at(), func(s mirrored, at time.Duration) int { return cmp.Compare(s.at, at) })
			caught, bin := 0, bits.Len64(uint64((peak*smallest-1)/upper))
			if next < len(samples[i]) && samples[i][next].at < truth[len(truth)-1].at()+wavesketch.Window {
				caught = 1
			}
			r.Events, events[bin], seen[bin] = r.Events+1, events[bin]+1, seen[bin]+caught
			if peak > upper {
				r.HeavyEvents, heavySeen = r.HeavyEvents+1, heavySeen+caught
			}
		}
		for _, event := range runs(samples[i], func(s mirrored) time.Duration { return s.at }) {
			if len(event) > len(busiest) {
				busiest, busiestPort = event, port
			}
		}
	}
	for bin, n := range events {
		if n > 0 {
			r.RecallByPeak = append(r.RecallByPeak, PeakRecall{upper << bin / smallest, n, round(float64(seen[bin]) / float64(n))})
		}
	}
	if r.HeavyEvents > 0 {
		r.EventRecall = new(round(float64(heavySeen) / float64(r.HeavyEvents)))
	}
	r.Mirror = m.mbps(mirroredBytes, len(switches))
	if busiest != nil {
		r.Replay = m.replay(busiestPort, busiest)
	}
}

func (m *monitor) replay(port *monitoredPort, event []mirrored) *Replay {
	const window = wavesketch.Window
	period := wavesketch.Default.Windows
	first := int(max(event[0].at-replayMargin, 0) / window)
	length := min(int((event[len(event)-1].at+replayMargin)/window), m.windows-1) + 1 - first
	r := &Replay{Link: linkName(port.Port), Start: time.Duration(first) * window, Window: window, Queue: make([]float64, length)}
	for _, q := range port.queues {
		if w := q.window - first; w >= 0 && w < length {
			r.Queue[w] = float64(q.bytes)
		}
	}
	var flows []flowKey
	for _, s := range event {
		r.Samples = append(r.Samples, s.at)
		if len(flows) < replayFlows && !slices.Contains(flows, s.flow) {
			flows = append(flows, s.flow)
		}
	}
	for _, flow := range flows {
		rebuilt, exact := make([]float64, length), make([]float64, length)
		add := func(series []float64, w int, bytes float64) {
			if w >= first && w < first+length {
				series[w-first] += 8 * bytes / float64(window)
			}
		}
		for start := first - first%period; start < first+length; start += period {
			for w, bytes := range m.sketch(m.layout(), flow.from(), start).Of(uint64(flow)) {
				add(rebuilt, start+w, bytes)
			}
		}
		for _, d := range m.sent[flow.from()] {
			if d.flow == flow {
				add(exact, int(d.window), float64(d.bytes))
			}
		}
		r.Flows, r.Rebuilt, r.Exact = append(r.Flows, fmt.Sprintf("host %d to %d", flow.from(), flow.to())), append(r.Rebuilt, rebuilt), append(r.Exact, exact)
	}
	return r
}
