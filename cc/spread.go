package cc

// A spread is the paths of a Steerer, which it can take in turn.
type spread struct {
	paths int // or derived
	last  uint8
}

func (s *spread) param(most int) param { return countParam("paths", &s.paths, 1, most) }

func (s *spread) Paths() (n int, required bool) {
	if s.paths == derived {
		return defaultPaths, false
	}
	return s.paths, s.paths > 1
}

func (s *spread) next() uint8 {
	n, _ := s.Paths()
	s.last = uint8((int(s.last) + 1) % n)
	return s.last
}
