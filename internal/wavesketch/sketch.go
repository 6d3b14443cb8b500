package wavesketch

import "math"

const (
	// A heavy flow gains hitVotes with each of its own packets, and loses one with each of another's.
	hitVotes = 8
	keyBytes = 4
)

// A Layout says how many curves a sketch has.
type Layout struct {
	Shape
	// Every flow enters one of Width curves in each of Rows.
	Rows, Width int
	// Heavy flows also have a curve to themselves, in one of HeavyRows.
	HeavyRows, HeavyWidth int
}

// DefaultLayout is that of μMon's own code.
var DefaultLayout = Layout{Shape: Default, Rows: 2, Width: 32, HeavyRows: 2, HeavyWidth: 16}

// A Sketch is the counts of any number of flows over one period, whose windows are numbered from 0.
type Sketch struct {
	Layout
	shared []Curve
	heavy  []heavyFlow
}

type heavyFlow struct {
	Curve
	flow  uint64
	votes int
}

// New returns an empty sketch.
func New(l Layout) *Sketch {
	s := &Sketch{Layout: l, shared: make([]Curve, l.Rows*l.Width), heavy: make([]heavyFlow, l.HeavyRows*l.HeavyWidth)}
	for i := range s.shared {
		s.shared[i].Shape = l.Shape
	}
	for i := range s.heavy {
		s.heavy[i].Shape = l.Shape
	}
	return s
}

// place hashes with SplitMix64's finalizer, since a simulation must give the same result each time.
func place(flow uint64, salt, width int) int {
	x := flow + uint64(salt+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return int((x ^ x>>31) % uint64(width))
}

func (l Layout) sharedPlace(flow uint64, row int) int { return row*l.Width + place(flow, row, l.Width) }

func (s *Sketch) heavyPlace(flow uint64, row int) *heavyFlow {
	return &s.heavy[row*s.HeavyWidth+place(flow, s.Rows+row, s.HeavyWidth)]
}

// Add counts n for a flow. The window must lie in the period, and not before that of an earlier call.
func (s *Sketch) Add(flow uint64, window int, n int64) {
	for row := range s.Rows {
		s.shared[s.sharedPlace(flow, row)].Add(int64(window), n)
	}
	if h := s.elect(flow); h != nil {
		h.votes += hitVotes
		h.Add(int64(window), n)
	}
}

// elect returns the flow's own curve, or nil if others have more votes.
func (s *Sketch) elect(flow uint64) *heavyFlow {
	var weakest *heavyFlow
	for row := range s.HeavyRows {
		switch h := s.heavyPlace(flow, row); {
		case h.votes > 0 && h.flow == flow:
			return h
		case weakest == nil || h.votes < weakest.votes:
			weakest = h
		}
	}
	if weakest == nil {
		return nil
	}
	weakest.votes = max(weakest.votes-1, 0)
	if weakest.votes > 0 {
		return nil
	}
	weakest.flow = flow
	weakest.Reset()
	return weakest
}

// Estimates are the curves that a sketch's report gives.
type Estimates struct {
	// Bytes is the size of that report.
	Bytes int

	layout Layout
	// shared lack the heavy flows' counts.
	shared [][]float64
	heavy  map[uint64]Report
}

// Estimates reads the sketch.
func (s *Sketch) Estimates() *Estimates {
	e := &Estimates{layout: s.Layout, shared: make([][]float64, len(s.shared)), heavy: make(map[uint64]Report)}
	for i := range s.shared {
		if r := s.shared[i].Report(); r.Windows > 0 {
			e.Bytes += r.Bytes()
			e.shared[i] = make([]float64, s.Windows)
			copy(e.shared[i][r.First:], r.Counts())
		}
	}
	for i := range s.heavy {
		h := &s.heavy[i]
		if h.votes == 0 {
			continue
		}
		r := h.Report()
		e.Bytes, e.heavy[h.flow] = e.Bytes+keyBytes+r.Bytes(), r
		counts := r.Counts()
		for row := range s.Rows {
			shared := e.shared[s.sharedPlace(h.flow, row)][r.First:]
			for w, n := range counts {
				shared[w] -= n
			}
		}
	}
	return e
}

// Of returns a flow's count in each window of the period.
func (e *Estimates) Of(flow uint64) []float64 {
	counts := make([]float64, e.layout.Windows)
	for w := range counts {
		counts[w] = math.Inf(1)
	}
	for row := range e.layout.Rows {
		shared := e.shared[e.layout.sharedPlace(flow, row)]
		if shared == nil {
			return make([]float64, len(counts))
		}
		for w, n := range shared {
			counts[w] = min(counts[w], n)
		}
	}
	if r, ok := e.heavy[flow]; ok {
		clear(counts[r.First:])
		copy(counts[r.First:], r.Counts())
	}
	for w, n := range counts {
		counts[w] = max(n, 0)
	}
	return counts
}
