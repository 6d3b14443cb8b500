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
				if f, lags := a.judgeMember(s.Name, g, m); lags {
					if why := a.find(m.Address); m.Address != "" && why != nil && why.Cause != LaggingReplica {
						f.Evidence = append(f.Evidence, why.Sentence)
					}
					a.add(f)
				}
			}
		}
	}
}

func (a *analysis) judgeMember(writer string, g snapshot.Group, m snapshot.Member) (_ Finding, lags bool) {
	f := Finding{Cause: LaggingReplica, Blamed: m.Target, delay: max(m.Lag, m.MeanLag)}
	f.Evidence = []string{fmt.Sprintf("At %s, the writer, it is at call %d, and the furthest member at %d.", writer, m.Position,
		slices.MaxFunc(g.Members, func(x, y snapshot.Member) int { return cmp.Compare(x.Position, y.Position) }).Position)}
	switch {
	case m.Out:
		f.Sentence = fmt.Sprintf("The replica %s lags, and gets no calls from its group: %s.", m.Target, m.Cause)
	case m.Lag >= a.long():
		f.Sentence = fmt.Sprintf("The replica %s lags %s behind the others of its group.", m.Target, Brief(m.Lag))
	case m.MeanLag >= a.Slow:
		f.Sentence = fmt.Sprintf("The replica %s lags: it answers %s after the first of its group, on average.", m.Target, Brief(m.MeanLag))
	default:
		return f, false
	}
	if m.Evictions > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It has been evicted %s.", count(m.Evictions, "time")))
	}
	return f, true
}
