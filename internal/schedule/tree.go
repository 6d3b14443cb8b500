package schedule

import "math/bits"

// A tree is the order in which Doubling and Rabenseifner add. The first ranks form pairs of
// neighbours, as many as leave a power of two. The even one of each pair and the unpaired ranks
// are active, and are numbered anew. Level k joins the numbers that differ in bit k.
type tree struct{ levels, pairs int }

func newTree(ranks int) tree {
	levels := bits.Len(uint(ranks)) - 1
	return tree{levels, ranks - 1<<levels}
}

// Leaf returns the number that a rank has in the tree of additions. Two ranks with one number
// are added first, and then numbers that differ in bit 0, in bit 1 and so on.
func Leaf(ranks, rank int) int { return newTree(ranks).number(rank) }

func (t tree) paired(rank int) bool { return rank < 2*t.pairs }

func (t tree) number(rank int) int { return max(rank/2, rank-t.pairs) }

func (t tree) partner(rank, level int) int {
	number := t.number(rank) ^ 1<<level
	return number + min(number, t.pairs)
}

// pairing is 1 if there are pairs, which take stages before and after the others.
func (t tree) pairing() int { return min(t.pairs, 1) }

func (t tree) doublingStages() int { return t.levels + 2*t.pairing() }

func (t tree) halvingStages() int { return 2*t.levels + 3*t.pairing() }

// double is a stage of recursive doubling.
func (t tree) double(rank, stage int, v Range) Step {
	level := stage - t.pairing()
	switch {
	case level < 0:
		return t.withinPair(rank, 1, v, true)
	case level == t.levels:
		return t.withinPair(rank, 0, v, false)
	case t.paired(rank) && rank&1 == 1:
		return idle
	}
	peer := t.partner(rank, level)
	return Step{To: peer, Send: v, From: peer, Receive: v, Reduce: true}
}

// halve is a stage of Rabenseifner's algorithm.
func (t tree) halve(rank, stage int, v Range) Step {
	level := stage - 2*t.pairing()
	switch {
	case level == -2 && t.paired(rank):
		return Step{To: rank ^ 1, Send: v.Part(rank&1^1, 2), From: rank ^ 1, Receive: v.Part(rank&1, 2), Reduce: true}
	case level < 0:
		return t.withinPair(rank, 1, v.Part(1, 2), false)
	case level == 2*t.levels:
		return t.withinPair(rank, 0, v, false)
	case t.paired(rank) && rank&1 == 1:
		return idle
	}
	reduce := level < t.levels
	if !reduce {
		level = 2*t.levels - 1 - level
	}
	number, peer := t.number(rank), t.partner(rank, level)
	for k := range level {
		v = v.Part(number>>k&1, 2)
	}
	kept, given := v.Part(number>>level&1, 2), v.Part(number>>level&1^1, 2)
	if reduce {
		return Step{To: peer, Send: given, From: peer, Receive: kept, Reduce: true}
	}
	return Step{To: peer, Send: kept, From: peer, Receive: given}
}

// withinPair has the rank of each pair whose lowest bit is sender give v to the other.
func (t tree) withinPair(rank, sender int, v Range, reduce bool) Step {
	switch {
	case !t.paired(rank):
		return idle
	case rank&1 == sender:
		return Step{To: rank ^ 1, Send: v, From: None}
	}
	return Step{To: None, From: rank ^ 1, Receive: v, Reduce: reduce}
}
