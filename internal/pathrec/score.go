package pathrec

// A Score says how much the bits of some nodes tell. Those of one packet are its signature.
type Score struct {
	// Entropy is that of the signatures, in bits.
	Entropy float64
	// Recovery is the share of packets whose signature is decoded as their path, and EvenRecovery
	// what it would be if all paths were equally likely.
	Recovery, EvenRecovery float64
}

// tolerance covers rounding.
const tolerance = 1e-12

// Complete reports whether every path has a signature of its own.
func (s Score) Complete() bool { return s.EvenRecovery >= 1-tolerance }

func (s Score) betterThan(other Score) bool {
	if d := s.Entropy - other.Entropy; d > tolerance || d < -tolerance {
		return d > 0
	}
	return s.EvenRecovery > other.EvenRecovery // paths can be too rare to show in the entropy
}

// A scorer scores one set of nodes after another.
type scorer struct {
	*Graph
	recorded []bool
	// chance and likeliest are of getting to a node from the last recorded one: by any way, and by the best.
	chance, likeliest []float64
	// recovery and signatures are of the rest of the paths that pass a recorded node.
	recovery, signatures []float64
}

func (g *Graph) scorer() *scorer {
	floats := func() []float64 { return make([]float64, len(g.names)) }
	return &scorer{g, make([]bool, len(g.names)), floats(), floats(), floats(), floats()}
}

func (s *scorer) score(nodes []int) (score Score) {
	clear(s.recorded)
	for _, node := range nodes {
		s.recorded[node] = true
	}
	for from := len(s.names) - 1; from >= 0; from-- {
		if from == 0 || s.recorded[from] {
			score.Entropy += s.visits[from] * s.leave(from)
		}
	}
	score.Recovery, score.EvenRecovery = min(s.recovery[0], 1), min(s.signatures[0]/s.paths, 1)
	return score
}

// leave follows packets from one node to the next that is recorded, or to their end. It returns the
// entropy of which that is. Later nodes must have been left already.
func (s *scorer) leave(from int) (entropy float64) {
	clear(s.chance)
	clear(s.likeliest)
	s.chance[from], s.likeliest[from] = 1, 1
	var recovery, signatures, ending, likeliestEnding float64
	for node := from; node < len(s.names); node++ {
		switch chance, likeliest := s.chance[node], s.likeliest[node]; {
		case chance == 0:
		case s.recorded[node] && node != from:
			entropy += information(chance)
			recovery, signatures = recovery+likeliest*s.recovery[node], signatures+s.signatures[node]
		case len(s.out[node]) == 0:
			ending, likeliestEnding = ending+chance, max(likeliestEnding, likeliest)
		default:
			for _, a := range s.out[node] {
				s.chance[a.to] += chance * a.chance
				s.likeliest[a.to] = max(s.likeliest[a.to], likeliest*a.chance)
			}
		}
	}
	if ending > 0 {
		signatures++
	}
	s.recovery[from], s.signatures[from] = recovery+likeliestEnding, signatures
	return entropy + information(ending)
}
