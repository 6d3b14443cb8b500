package pathrec

import "slices"

// A Choice is the nodes to record.
type Choice struct {
	Score
	graph *Graph
	// nodes is in order, and its indexes are the bits of a signature.
	nodes []int
}

// candidates leaves out the nodes that every path passes, and those whose bit another's gives.
func (s *scorer) candidates() (nodes []int) {
	signatures := func(nodes ...int) float64 {
		s.score(nodes)
		return s.signatures[0]
	}
	for node := range s.names {
		if signatures(node) == 2 && !slices.ContainsFunc(nodes, func(other int) bool { return signatures(node, other) == 2 }) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// Greedy adds the node that gains the most entropy, until it has so many bits or all paths are told
// apart. Its entropy is at least 1−1/e of the best.
func (g *Graph) Greedy(bits int) Choice {
	s := g.scorer()
	c, left := Choice{graph: g, Score: s.score(nil)}, s.candidates()
	for len(c.nodes) < min(bits, MaxBits) && len(left) > 0 && !c.Complete() {
		best := 0
		for i, node := range left {
			if score := s.score(append(c.nodes, node)); i == 0 || score.betterThan(c.Score) {
				best, c.Score = i, score
			}
		}
		c.nodes, left = append(c.nodes, left[best]), slices.Delete(left, best, best+1)
	}
	slices.Sort(c.nodes)
	return c
}

// Names returns the nodes, from that of the lowest bit.
func (c Choice) Names() (names []string) {
	for _, node := range c.nodes {
		names = append(names, c.graph.names[node])
	}
	return names
}

// Mask returns what a packet adds to its signature as it passes a node, which is 0 for most.
func (c Choice) Mask(name string) uint64 {
	if bit := slices.Index(c.Names(), name); bit >= 0 {
		return 1 << bit
	}
	return 0
}

// Decode returns the likeliest path that has a signature, or nil if none has.
func (c Choice) Decode(signature uint64) (path []string) {
	g := c.graph
	if signature>>len(c.nodes) != 0 {
		return nil
	}
	passed := make(map[int]bool)
	for bit, node := range c.nodes {
		passed[node] = signature>>bit&1 == 1
	}
	// From the end backward, find each node's best way on that skips no node which was passed.
	likeliest, next, due := make([]float64, len(g.names)), make([]int, len(g.names)), len(g.names)
	for node := len(g.names) - 1; node >= 0; node-- {
		if was, recorded := passed[node]; recorded && !was {
			continue
		}
		if len(g.out[node]) == 0 && due == len(g.names) {
			likeliest[node] = 1
		}
		for _, a := range g.out[node] {
			if chance := a.chance * likeliest[a.to]; a.to <= due && chance > likeliest[node] {
				likeliest[node], next[node] = chance, a.to
			}
		}
		if passed[node] {
			due = node
		}
	}
	for node := 0; likeliest[0] > 0 && (node > 0 || path == nil); node = next[node] {
		path = append(path, g.names[node])
	}
	return path
}
