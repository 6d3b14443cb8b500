package diagnosis

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

// findLaggards names the members that are behind the others of their group, with what else is known of them.
func (a *analysis) findLaggards() {
	for _, s := range a.read {
		for _, g := range s.Now.Groups {
			for _, m := range g.Members {
				f, lags := a.judgeMember(m)
				if !lags {
					continue
				}
				furthest := slices.MaxFunc(g.Members, func(x, y snapshot.Member) int { return cmp.Compare(x.Position, y.Position) })
				f.Evidence = []string{fmt.Sprintf("At %s, the writer, it is at call %d and the furthest member at %d; it has been evicted %s.",
					s.Name, m.Position, furthest.Position, count(m.Evictions, "time"))}
				if why := a.find(m.Address); m.Address != "" && why != nil && why.Cause != LaggingReplica {
					f.Evidence = append(f.Evidence, why.Sentence)
				}
				a.add(f)
			}
		}
	}
}

func (a *analysis) judgeMember(m snapshot.Member) (_ Finding, lags bool) {
	f := Finding{Cause: LaggingReplica, Blamed: m.Target, delay: m.Lag}
	switch {
	case m.Out:
		f.Sentence = fmt.Sprintf("The replica %s lags, and does not count in its group: %s.", m.Target, m.Cause)
	case m.Lag >= a.long():
		f.Sentence = fmt.Sprintf("The replica %s lags %s behind the others of its group.", m.Target, Brief(m.Lag))
	case a.slowOnAverage(m.Sum, m.Answers):
		f.delay, f.past = m.Mean(), m.Ago > stillRecent
		f.Sentence = fmt.Sprintf("The replica %s lags: it answers %s after the first of its group, on average.", m.Target, Brief(m.Mean()))
	case m.Worst >= a.long():
		f.delay, f.past = m.Worst, true
		f.Sentence = fmt.Sprintf("The replica %s lagged %s behind the others of its group %s ago, and has caught up.", m.Target, Brief(m.Worst), Brief(m.WorstAgo))
	default:
		return f, false
	}
	return f, true
}
