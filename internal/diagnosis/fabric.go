package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

const (
	// A flow is slow if its messages take slowFactor times as long as the median flow's, and
	// lateDeviations more. A job is if it takes that many times its forecast.
	slowFactor = 1.25
	// A link is held up from being paused for pausedShare of the time.
	pausedShare = 0.1
	// A cable is bad from leastErrors, if those are errorShare of its packets.
	leastErrors, errorShare = 3, 1e-4
)

// A suspect is a link that some slow flows cross.
type suspect struct {
	snapshot.Link
	flows, slow int
	// slowest is the first of its slow flows.
	slowest rankFlow
}

type rankFlow struct {
	snapshot.Flow
	from int
	slow bool
}

// findInFabric descends from the slow flows to the links that they share, and to those links' counters.
func (a *analysis) findInFabric(j job) {
	flows, usual := a.compareFlows(j)
	suspects := a.rankLinks(flows)
	for _, explain := range []func(suspect) (Finding, bool){a.explainByPauses, explainByErrors, explainByQueue} {
		for _, s := range suspects {
			if f, ok := explain(s); ok {
				f.Evidence = append(f.Evidence, s.describe(usual))
				a.add(f)
				return
			}
		}
	}
	// In a ring some flow is always the slowest. That matters only if the whole job is slow.
	took := j.transferTime()
	if a.Forecast == 0 || float64(took) < slowFactor*float64(a.Forecast) {
		return
	}
	f := Finding{
		Cause: Unknown, Sentence: "The cause is unknown: the job is slow, and no link's counters say why.",
		Evidence: []string{fmt.Sprintf("An operation takes %s once all have entered it, and the forecast is %s.", Brief(took), Brief(a.Forecast))},
	}
	suspects = slices.DeleteFunc(suspects, func(s suspect) bool { return s.Marks == 0 })
	if len(suspects) > 0 {
		s := slices.MaxFunc(suspects, func(x, y suspect) int { return cmp.Compare(x.Marks, y.Marks) })
		f.Cause, f.Blamed, f.Evidence = Congestion, s.String(), append(f.Evidence, s.describe(usual))
		f.Sentence = fmt.Sprintf("The job waits for the link %v, where other traffic has caused %s and so slowed its flow.", s.Link, count(s.Marks, "congestion mark"))
	}
	a.add(f)
}

// transferTime is the mean over the operations of the least that any rank spent in one.
func (j job) transferTime() (mean time.Duration) {
	least := make(map[uint64]time.Duration)
	for _, r := range j {
		for _, op := range r.Operations {
			if took, seen := least[op.Number]; !seen || op.Took < took {
				least[op.Number] = op.Took
			}
		}
	}
	for _, took := range least {
		mean += took / time.Duration(len(least))
	}
	return mean
}

func (s suspect) describe(usual time.Duration) string {
	f := s.slowest
	return fmt.Sprintf("The link %v carries %s, with %d in trouble. That from rank %d to rank %d has resent %s; its messages take %s, and the median flow's %s.",
		s.Link, count(s.flows, "flow"), s.slow, f.from, f.To, count(f.Retransmissions, "packet"), Brief(f.Latency), Brief(usual))
}

// compareFlows returns those whose paths are known, the slowest first.
func (a *analysis) compareFlows(j job) (flows []rankFlow, usual time.Duration) {
	var latencies []time.Duration
	for _, r := range j {
		for _, f := range r.Flows {
			if len(f.Path) > 0 {
				flows, latencies = append(flows, rankFlow{Flow: f, from: r.Rank.Rank}), append(latencies, f.Latency)
			}
		}
	}
	if len(flows) == 0 {
		return nil, 0
	}
	usual, deviation := spread(latencies)
	for i := range flows {
		f := &flows[i]
		f.slow = (tally{packets: f.Packets, resent: f.Retransmissions}).exceeds(lossShare) || f.Latency >= max(usual+lateDeviations*deviation, usual+a.Slow, time.Duration(slowFactor*float64(usual)))
	}
	slices.SortStableFunc(flows, func(x, y rankFlow) int { return cmp.Compare(y.Latency, x.Latency) })
	return flows, usual
}

// rankLinks orders the links of slow flows by the share of their flows that are slow, and then by their queues.
func (a *analysis) rankLinks(flows []rankFlow) []suspect {
	all := make([]suspect, len(a.Links))
	for _, f := range flows {
		for _, link := range f.Path {
			s := &all[link]
			s.Link = a.Links[link]
			s.flows++
			if f.slow && s.slow == 0 {
				s.slowest = f
			}
			if f.slow {
				s.slow++
			}
		}
	}
	all = slices.DeleteFunc(all, func(s suspect) bool { return s.slow == 0 })
	slices.SortStableFunc(all, func(x, y suspect) int {
		return cmp.Or(cmp.Compare(y.slow*x.flows, x.slow*y.flows), cmp.Compare(y.Wait, x.Wait))
	})
	return all
}

// explainByPauses follows pauses downstream. If they start in a switch, its queues explain them.
func (a *analysis) explainByPauses(s suspect) (_ Finding, ok bool) {
	link := s.Link
	for hops := 0; link.Paused >= pausedShare && hops < len(a.Links); hops++ {
		if link.ToHost {
			return Finding{
				Cause: PauseStorm, Blamed: link.To,
				Sentence: fmt.Sprintf("The job waits for the NIC of %s, which keeps pausing its link.", link.To),
				Evidence: []string{fmt.Sprintf("The link %v is paused for %.0f%% of the time.", link, 100*link.Paused)},
			}, true
		}
		var next snapshot.Link
		for _, l := range a.Links {
			if l.From == link.To && l.Paused > next.Paused {
				next = l
			}
		}
		link = next
	}
	return Finding{}, false
}

func explainByErrors(s suspect) (_ Finding, ok bool) {
	return Finding{
		Cause: LossyLink, Blamed: s.String(),
		Sentence: fmt.Sprintf("The job waits for the link %v, which damages packets; check its cable and optics.", s.Link),
		Evidence: []string{fmt.Sprintf("%d of its %d packets arrived with errors.", s.Errors, s.Packets)},
	}, s.Errors >= leastErrors && float64(s.Errors) >= errorShare*float64(s.Packets)
}

func explainByQueue(s suspect) (_ Finding, ok bool) {
	return Finding{
		Cause: Collision, Blamed: s.String(),
		Sentence: fmt.Sprintf("The job waits for the link %v, to which %d of its flows are hashed; change the source port of one.", s.Link, s.flows),
		Evidence: []string{fmt.Sprintf("Packets wait %s there, and %d of %d were marked.", Brief(s.Wait), s.Marks, s.Packets)},
	}, s.flows > 1 && (s.Marks > 0 || s.Wait >= s.slowest.Latency/10)
}
