package pathrec

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// maxWork bounds the steps of an exact search to a few seconds.
const maxWork = 2e9

// ErrTooLarge says that an exact search would take too long.
var ErrTooLarge = errors.New("there are too many choices to rule out all others")

// Exact returns the choice of so many bits that has the most entropy. If some tell all paths apart,
// it returns one of those with the fewest bits.
func (g *Graph) Exact(bits int) (Choice, error) { return g.exact(bits, maxWork) }

func (g *Graph) exact(bits int, work float64) (Choice, error) {
	s := search{scorer: g.scorer(), best: g.Greedy(bits), work: work}
	s.extend(nil, s.candidates())
	if s.work < 0 {
		return Choice{}, ErrTooLarge
	}
	slices.Sort(s.best.nodes)
	return s.best, nil
}

// A search is by branch and bound, and starts from the greedy choice.
type search struct {
	*scorer
	best Choice
	work float64
}

func (s *search) try(nodes []int) Score {
	s.work -= float64((len(nodes) + 1) * (s.arcs + 2*len(s.names)))
	return s.score(nodes)
}

// goal says how many bits a better choice may have, and how much entropy it must.
func (s *search) goal() (bits int, entropy float64) {
	if s.best.Complete() {
		return len(s.best.nodes) - 1, s.entropy - 1000*tolerance
	}
	return len(s.best.nodes), s.best.Entropy + tolerance
}

// extend tries the choices that add some of the candidates to those that are chosen.
func (s *search) extend(chosen, candidates []int) {
	score := s.try(chosen)
	bits, _ := s.goal()
	if len(chosen) <= bits && (score.Complete() || !s.best.Complete() && len(chosen) == bits && score.betterThan(s.best.Score)) {
		s.best.Score, s.best.nodes = score, slices.Clone(chosen)
		return
	}
	if len(chosen) >= bits || score.EvenRecovery*math.Exp2(float64(bits-len(chosen))) < 1-tolerance && s.best.Complete() {
		return // a bit at most doubles the signatures
	}
	gains := make(map[int]float64)
	for _, node := range candidates {
		gains[node] = s.try(append(chosen, node)).Entropy - score.Entropy
	}
	candidates = slices.SortedStableFunc(slices.Values(candidates), func(a, b int) int { return cmp.Compare(gains[b], gains[a]) })
	for i, node := range candidates {
		// Nodes gain no more together than apart, and some gain no more than all.
		bits, needed := s.goal()
		most := score.Entropy
		for _, next := range candidates[i:min(i+max(bits-len(chosen), 0), len(candidates))] {
			most += gains[next]
		}
		if s.work < 0 || most < needed || s.try(slices.Concat(chosen, candidates[i:])).Entropy < needed {
			return
		}
		s.extend(append(chosen, node), candidates[i+1:])
	}
}
