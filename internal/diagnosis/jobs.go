package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// A rank is late if it computes for longer than the others by lateDeviations of their median
// absolute deviation, and by lateShare of the time.
const (
	lateDeviations = 5
	lateShare      = 0.1
)

// A job has the ranks that have reported, in order.
type job []rank

type rank struct {
	snapshot.Rank
	// earlier has its flows at the first look.
	earlier []snapshot.Flow
}

// RankName is how a rank is blamed.
func RankName(n int) string { return fmt.Sprint("rank ", n) }

func (r rank) name() string { return RankName(r.Rank.Rank) }

func (r rank) last() snapshot.Operation {
	if len(r.Operations) == 0 {
		return snapshot.Operation{}
	}
	return r.Operations[len(r.Operations)-1]
}

func (a *analysis) findInJobs() {
	jobs := make(map[string]job)
	for _, s := range a.read {
		for _, now := range s.Now.Ranks {
			r := rank{Rank: now}
			same := func(other snapshot.Rank) bool { return other.Job == now.Job && other.Rank == now.Rank }
			if s.Earlier != nil {
				if i := slices.IndexFunc(s.Earlier.Ranks, same); i >= 0 {
					r.earlier = s.Earlier.Ranks[i].Flows
				}
			}
			jobs[now.Job] = append(jobs[now.Job], r)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		j := jobs[name]
		slices.SortStableFunc(j, func(x, y rank) int { return cmp.Compare(x.Rank.Rank, y.Rank.Rank) })
		j = slices.CompactFunc(j, func(x, y rank) bool { return x.Rank.Rank == y.Rank.Rank })
		before := len(a.findings)
		waiting, hangs := a.oldestWait(j)
		if hangs {
			a.findAbsent(j, waiting)
		}
		for _, descend := range []func(job){a.findLate, a.findInFabric, a.findLossyFlows} {
			if len(a.findings) == before {
				descend(j)
			}
		}
		if len(a.findings) == before {
			a.reportUnknown(j, waiting, hangs)
		}
	}
}

// oldestWait returns a rank that has long been in the oldest unfinished operation.
func (a *analysis) oldestWait(j job) (oldest rank, ok bool) {
	for _, r := range j {
		if op := r.last(); op.Unfinished && op.Took >= a.long() && (!ok || op.Number < oldest.last().Number) {
			oldest, ok = r, true
		}
	}
	return oldest, ok
}

// firstMissing returns the lowest rank that has not reported.
func (j job) firstMissing() int {
	for i, r := range j {
		if r.Rank.Rank != i {
			return i
		}
	}
	return len(j)
}

// findAbsent blames the ranks that have not entered the operation that others wait in.
func (a *analysis) findAbsent(j job, waiting rank) {
	op, entered := waiting.last(), 0
	for _, r := range j {
		if r.last().Number >= op.Number {
			entered++
		}
	}
	evidence := fmt.Sprintf("%d of %s have entered %s number %d, and %s has waited there for %s.",
		entered, count(waiting.Ranks, "rank"), op.Name, op.Number, waiting.name(), Brief(op.Took))
	for _, r := range j {
		// One that has not computed for longer than the other did has itself been held up.
		if last := r.last(); last.Number < op.Number && !last.Unfinished && r.Idle >= op.Before+a.long() {
			a.add(Finding{
				Cause: LateRank, Blamed: r.name(), delay: r.Idle,
				Sentence: fmt.Sprintf("The job waits for %s, which is late: it has not entered %s number %d.", r.name(), op.Name, op.Number),
				Evidence: []string{evidence, fmt.Sprintf("It has been outside any operation for %s.", Brief(r.Idle))},
			})
		}
	}
	if missing := RankName(j.firstMissing()); entered == len(j) && len(j) == waiting.Ranks-1 && len(a.read) < len(a.Sources) {
		a.add(Finding{
			Cause: DeadHost, Blamed: missing, Evidence: []string{evidence}, delay: op.Took,
			Sentence: fmt.Sprintf("The job waits for %s, which does not report: it is stopped, dead or cut off.", missing),
		})
	}
}

// findLate compares the ranks over the operations that all have finished. The late rank computes
// longest and waits least; the longest waits are its victims'.
func (a *analysis) findLate(j job) {
	finished := make(map[uint64]int)
	for _, r := range j {
		for _, op := range r.Operations {
			if !op.Unfinished {
				finished[op.Number]++
			}
		}
	}
	maps.DeleteFunc(finished, func(_ uint64, ranks int) bool { return ranks < len(j) })
	if len(j) < 2 || len(finished) == 0 {
		return
	}
	computed, waited := make([]time.Duration, len(j)), make([]time.Duration, len(j))
	for i, r := range j {
		for _, op := range r.Operations {
			if finished[op.Number] > 0 {
				computed[i], waited[i] = computed[i]+op.Before, waited[i]+op.Took
			}
		}
	}
	usual, deviation := spread(computed)
	usualWait := slices.Sorted(slices.Values(waited))[len(j)/2]
	least := max(a.long(), lateDeviations*deviation, time.Duration(lateShare*float64(usual+usualWait)))
	for i, r := range j {
		if excess := computed[i] - usual; excess >= least && usualWait-waited[i] >= excess/2 {
			a.add(Finding{
				Cause: LateRank, Blamed: r.name(), delay: excess, past: r.Idle > max(stillRecent, computed[i]),
				Sentence: fmt.Sprintf("The job waits for %s, which is late: it computes for longer than the others between operations.", r.name()),
				Evidence: []string{
					fmt.Sprintf("Before the last %s it computed for %s, and the median rank for %s.", count(len(finished), "operation"), Brief(computed[i]), Brief(usual)),
					fmt.Sprintf("In them it waited for %s, and the median rank for %s.", Brief(waited[i]), Brief(usualWait)),
				},
			})
		}
	}
}

// spread returns the median, which of two is the lower, and the median absolute deviation.
func spread(values []time.Duration) (median, deviation time.Duration) {
	sorted, middle := slices.Sorted(slices.Values(values)), (len(values)-1)/2
	median = sorted[middle]
	for i, v := range sorted {
		sorted[i] = (v - median).Abs()
	}
	slices.Sort(sorted)
	return median, sorted[middle]
}

// reportUnknown is for a job that hangs, or mostly waits for ranks that have not been read.
func (a *analysis) reportUnknown(j job, waiting rank, hangs bool) {
	f, missing := Finding{Cause: Unknown}, j[0].Ranks-len(j)
	var computed, waited time.Duration
	for _, op := range j[0].Operations {
		computed, waited = computed+op.Before, waited+op.Took
	}
	switch op := waiting.last(); {
	case hangs:
		f.Evidence = []string{fmt.Sprintf("Rank %d has been in %s number %d for %s.", waiting.Rank.Rank, op.Name, op.Number, Brief(op.Took))}
	case missing > 0 && waited >= max(computed, a.long(), a.Slow*time.Duration(len(j[0].Operations))):
		f.Evidence = []string{fmt.Sprintf("Rank %d has spent %s in its last %s, and %s between them.",
			j[0].Rank.Rank, Brief(waited), count(len(j[0].Operations), "operation"), Brief(computed))}
	default:
		return
	}
	f.Sentence = "The cause is unknown: every rank has entered the operation, and no link shows a fault. It may only be large."
	if missing > 0 {
		f.Sentence = fmt.Sprintf("The cause is unknown: the job may be waiting for the %s that could not be read, such as rank %d. Add the URLs of all.",
			count(missing, "rank"), j.firstMissing())
	}
	a.add(f)
}
