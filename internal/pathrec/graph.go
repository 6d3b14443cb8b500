// Package pathrec chooses which nodes of a graph of decisions a packet should record, one bit each,
// so that its path can be recovered. As in the published method for P4 programs, the best choice is
// that whose bits have the most entropy.
//
// The recorded nodes that a packet passes form a Markov chain. So every figure here is exact, and
// none needs a list of the paths, which may be exponentially many.
package pathrec

import (
	"fmt"
	"math"
	"slices"
)

// Limits of a graph, and of what a packet records.
const (
	MaxNodes = 256
	MaxEdges = 2048
	MaxBits  = 64
)

// leastChance is the least that an edge is given. Faults take the rare paths.
const leastChance = 0.001

// An Edge leads from one decision to the next. The weights of a node's edges say how often each is taken.
type Edge struct {
	From, To string
	Weight   float64
}

// A Graph has one node at which all paths start, and no cycle. They end at the nodes without edges.
type Graph struct {
	// names is in topological order, and a node is an index of it.
	names []string
	out   [][]arc
	arcs  int
	// visits has the chance that a path passes each node.
	visits         []float64
	paths, entropy float64
}

type arc struct {
	to     int
	chance float64
}

// New checks a graph.
func New(edges []Edge) (*Graph, error) {
	if len(edges) == 0 || len(edges) > MaxEdges {
		return nil, fmt.Errorf("a graph has from 1 to %d edges, and this has %d", MaxEdges, len(edges))
	}
	names, err := sortNodes(edges)
	if err != nil {
		return nil, err
	}
	g := &Graph{names: names, out: make([][]arc, len(names)), arcs: len(edges)}
	for _, e := range edges {
		from, to := slices.Index(names, e.From), slices.Index(names, e.To)
		switch {
		case !(e.Weight >= 0 && e.Weight <= 1e18):
			return nil, fmt.Errorf("the edge from %q to %q has the weight %v; give one from 0 to 1e18", e.From, e.To, e.Weight)
		case slices.ContainsFunc(g.out[from], func(a arc) bool { return a.to == to }):
			return nil, fmt.Errorf("the edge from %q to %q is there twice; add up its weights, or put a node on one", e.From, e.To)
		}
		g.out[from] = append(g.out[from], arc{to, e.Weight})
	}
	for _, arcs := range g.out {
		normalize(arcs, 0)
		normalize(arcs, leastChance)
	}
	g.measure()
	return g, nil
}

// sortNodes returns the nodes in an order in which every edge leads forward.
func sortNodes(edges []Edge) ([]string, error) {
	var all []string
	entries, next := make(map[string]int), make(map[string][]string)
	for _, e := range edges {
		for _, name := range []string{e.From, e.To} {
			if _, known := entries[name]; !known {
				all, entries[name] = append(all, name), 0
			}
		}
		entries[e.To]++
		next[e.From] = append(next[e.From], e.To)
	}
	order := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return entries[name] > 0 })
	switch {
	case len(all) > MaxNodes:
		return nil, fmt.Errorf("a graph has at most %d nodes, and this has %d", MaxNodes, len(all))
	case len(order) > 1:
		return nil, fmt.Errorf("no edge leads to %q or to %q; paths must all start at one node, so check the spelling or add one before both", order[0], order[1])
	}
	for i := 0; i < len(order); i++ {
		for _, name := range next[order[i]] {
			entries[name]--
			if entries[name] == 0 {
				order = append(order, name)
			}
		}
	}
	if i := slices.IndexFunc(all, func(name string) bool { return entries[name] > 0 }); i >= 0 {
		return nil, fmt.Errorf("%q is in a cycle or after one; a packet that passes twice needs a node for each time", all[i])
	}
	return order, nil
}

// normalize raises chances to least, and scales them to add up to 1.
func normalize(arcs []arc, least float64) {
	sum := 0.0
	for i := range arcs {
		arcs[i].chance = max(arcs[i].chance, least)
		sum += arcs[i].chance
	}
	for i := 0; i < len(arcs) && sum > 0; i++ {
		arcs[i].chance /= sum
	}
}

func (g *Graph) measure() {
	g.visits = make([]float64, len(g.names))
	ways := make([]float64, len(g.names))
	g.visits[0], ways[0] = 1, 1
	for node, arcs := range g.out {
		if len(arcs) == 0 {
			g.paths += ways[node]
		}
		for _, a := range arcs {
			g.visits[a.to] += g.visits[node] * a.chance
			ways[a.to] += ways[node]
			g.entropy += g.visits[node] * information(a.chance)
		}
	}
}

func information(chance float64) float64 {
	if chance <= 0 {
		return 0
	}
	return -chance * math.Log2(chance)
}

// Nodes is how many bits it takes to record every decision.
func (g *Graph) Nodes() int { return len(g.names) }

// Paths is how many there are.
func (g *Graph) Paths() float64 { return g.paths }

// Entropy is that of the paths, in bits. No choice has more.
func (g *Graph) Entropy() float64 { return g.entropy }
