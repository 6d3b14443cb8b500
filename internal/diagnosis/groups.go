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
				f, lags := a.judgeMember(m, earlierMember(s.Earlier, g, m))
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

// earlierMember returns nil unless the same member had answered no more calls at the first look.
func earlierMember(p *snapshot.Process, g snapshot.Group, m snapshot.Member) *snapshot.Member {
	if p == nil {
		return nil
	}
	for _, before := range p.Groups {
		i := slices.IndexFunc(before.Members, func(b snapshot.Member) bool { return b.Target == m.Target && b.Answers <= m.Answers })
		if before.Name == g.Name && i >= 0 {
			return &before.Members[i]
		}
	}
	return nil
}

func (a *analysis) judgeMember(m snapshot.Member, earlier *snapshot.Member) (_ Finding, lags bool) {
	f, recent := Finding{Cause: LaggingReplica, Blamed: m.Target, delay: m.Lag}, m
	if earlier != nil && earlier.Answers < m.Answers {
		recent.Answers, recent.Lateness = m.Answers-earlier.Answers, m.Lateness-earlier.Lateness
	}
	switch mean := recent.MeanLag(); {
	case m.Out:
		f.Sentence = fmt.Sprintf("The replica %s lags, and does not count in its group: %s.", m.Target, m.Cause)
	case m.Lag >= a.long():
		f.Sentence = fmt.Sprintf("The replica %s lags %s behind the others of its group.", m.Target, Brief(m.Lag))
	case mean >= a.Slow && m.Lateness >= a.long():
		f.delay, f.past = mean, earlier != nil && earlier.Answers == m.Answers
		f.Sentence = fmt.Sprintf("The replica %s lags: it answers %s after the first of its group, on average.", m.Target, Brief(mean))
	default:
		return f, false
	}
	return f, true
}
