package pathrec

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func mustNew(t *testing.T, edges []Edge) *Graph {
	t.Helper()
	g, err := New(edges)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func randomGraph(t *testing.T, random *rand.Rand) *Graph {
	var edges []Edge
	for to := 1; to < 9; to++ {
		for _, from := range random.Perm(to)[:1+random.IntN(min(to, 3))] {
			edges = append(edges, Edge{fmt.Sprint(from), fmt.Sprint(to), math.Floor(math.Exp(5*random.Float64()) - 1)})
		}
	}
	return mustNew(t, edges)
}

// chain is a row of two-way branches.
func chain(t *testing.T, branches int) *Graph {
	var edges []Edge
	for i := range branches {
		for side, weight := range []float64{9, 1} {
			middle := fmt.Sprint(i, "/", side)
			edges = append(edges, Edge{fmt.Sprint(i), middle, weight}, Edge{middle, fmt.Sprint(i + 1), 1})
		}
	}
	return mustNew(t, edges)
}

// walk lists every path and its chance.
func (g *Graph) walk(path []int, chance float64, visit func([]int, float64)) {
	arcs := g.out[path[len(path)-1]]
	if len(arcs) == 0 {
		visit(path, chance)
	}
	for _, a := range arcs {
		g.walk(append(slices.Clone(path), a.to), chance*a.chance, visit)
	}
}

// listed scores a choice by the definitions, and decodes each of its signatures.
func listed(t *testing.T, c Choice) (s Score) {
	total, likeliest, decoded, paths := map[uint64]float64{}, map[uint64]float64{}, map[uint64]float64{}, 0.0
	c.graph.walk([]int{0}, 1, func(path []int, chance float64) {
		var signature uint64
		var names []string
		for _, node := range path {
			signature, names = signature|c.Mask(c.graph.names[node]), append(names, c.graph.names[node])
		}
		total[signature], likeliest[signature], paths = total[signature]+chance, max(likeliest[signature], chance), paths+1
		if slices.Equal(c.Decode(signature), names) {
			decoded[signature] = chance
		}
	})
	for signature, chance := range total {
		s.Entropy, s.Recovery = s.Entropy+information(chance), s.Recovery+likeliest[signature]
		if !near(decoded[signature], likeliest[signature]) {
			t.Fatalf("%b is decoded as %v, which is not its likeliest path", signature, c.Decode(signature))
		}
	}
	for signature := range uint64(2) << len(c.nodes) {
		if total[signature] == 0 && c.Decode(signature) != nil {
			t.Fatalf("no path has %b, and it is decoded as %v", signature, c.Decode(signature))
		}
	}
	s.EvenRecovery = float64(len(total)) / paths
	return s
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-9*max(a, b)+1e-15 }

func TestChoicesAgreeWithAListOfPaths(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		g := randomGraph(t, random)
		// best has the most entropy of any set of each size, with no node left out beforehand.
		best, fewest, s := make([]float64, g.Nodes()+1), g.Nodes(), g.scorer()
		for set := range uint(1) << g.Nodes() {
			nodes := slices.DeleteFunc(random.Perm(g.Nodes()), func(node int) bool { return set>>node&1 == 0 })
			score, size := s.score(nodes), bits.OnesCount(set)
			best[size] = max(best[size], score.Entropy)
			if score.Complete() {
				fewest = min(fewest, size)
			}
		}
		for size := 1; size <= g.Nodes(); size++ {
			exact, err := g.Exact(size)
			greedy := g.Greedy(size)
			if err != nil || !near(exact.Entropy, best[size]) || len(exact.nodes) != min(size, fewest) || greedy.Entropy < (1-1/math.E)*best[size] {
				t.Fatalf("with %d bits, exact has %+v (%v) and greedy %+v; the best has %v, and %d are enough", size, exact, err, greedy, best[size], fewest)
			}
			for _, c := range []Choice{exact, greedy} {
				if want := listed(t, c); !near(c.Entropy, want.Entropy) || !near(c.Recovery, want.Recovery) || !near(c.EvenRecovery, want.EvenRecovery) {
					t.Fatalf("got %+v, want %+v", c.Score, want)
				}
				if c.Complete() && !near(c.Entropy, g.Entropy()) {
					t.Fatalf("all paths are told apart with %v bits of entropy, of %v", c.Entropy, g.Entropy())
				}
			}
		}
	}
}

func TestAChainNeedsABitForEachBranch(t *testing.T) {
	g := chain(t, 40)
	c, err := g.Exact(MaxBits)
	if err != nil || len(c.nodes) != 40 || !c.Complete() || g.Paths() != 1<<40 {
		t.Errorf("%d bits give %+v for %v paths: %v", len(c.nodes), c.Score, g.Paths(), err)
	}
	if c, err := g.Exact(20); err != nil || !near(c.Entropy, g.Entropy()/2) {
		t.Errorf("20 bits give %+v: %v", c.Score, err)
	}
	if _, err := g.exact(20, 1000); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a search without time gave %v", err)
	}
}

func TestBadGraphsAreRefused(t *testing.T) {
	var long []Edge
	for i := range MaxNodes {
		long = append(long, Edge{fmt.Sprint(i), fmt.Sprint(i + 1), 1})
	}
	for want, edges := range map[string][]Edge{
		"this has 0":      nil,
		"at most 256":     long,
		"cycle":           {{"a", "b", 1}, {"b", "c", 1}, {"c", "b", 1}},
		"is in a cycle":   {{"a", "a", 1}},
		`"a" or to "b"`:   {{"a", "c", 1}, {"b", "c", 1}},
		"twice":           {{"a", "b", 1}, {"a", "b", 2}},
		"the weight NaN":  {{"a", "b", math.NaN()}},
		"the weight -0.5": {{"a", "b", -0.5}},
	} {
		if _, err := New(edges); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
