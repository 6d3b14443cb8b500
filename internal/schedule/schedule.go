// Package schedule says what each rank sends and receives in a collective operation. It does
// no I/O, so real connections and the simulator run the same algorithms. Any step of any rank
// is computed on its own, in memory that does not grow with the number of ranks.
//
// All ranks have the same number of steps, and what is sent in step i is received in step i.
// Whoever runs a [Schedule] keeps three rules:
//
//   - Sends start in the order of their steps, and so do receives. Empty messages are sent too.
//   - The send of step i waits for the receives of all steps up to i-Window.
//   - A receive does not change what the send of its own step has yet to read.
//
// No rank then finishes before every rank has started.
package schedule

import "math/bits"

// An Operation is what the ranks do together.
type Operation uint8

// ReduceScatter leaves part r of the vector finished at rank r, and AllGather starts from
// there. AllToAll sends from one vector and receives into another, whose length is a multiple
// of the ranks. The others work in place.
const (
	AllReduce Operation = iota
	ReduceScatter
	AllGather
	Broadcast
	AllToAll
	Barrier
)

// An Algorithm is a way to run AllReduce. Broadcast follows a chain with Ring, and a binomial
// tree with any other. The remaining operations have one way each.
type Algorithm uint8

// Doubling and Rabenseifner add along the same tree, so they give the same bits.
const (
	Doubling Algorithm = iota
	Rabenseifner
	Ring
	Rail
)

// A Plan is all that decides a schedule. Every rank must have the same.
type Plan struct {
	Operation Operation
	Algorithm Algorithm
	// Ranks is at least 1. Length counts the elements of the whole vector.
	Ranks, Length int
	// Root is the rank that broadcasts.
	Root int
	// Segment is about the most elements in one message, or 0 for no limit. InFlight is how
	// many segments are worked on at a time, and 0 counts as 1. Neither changes the result.
	Segment, InFlight int
	// PerHost, for Rail, is how many consecutive ranks share a host. Ratio is a rank's
	// bandwidth inside its host over that of its NIC. The rings pass through blocks of
	// 1+Ratio ranks, or with 0 through whole hosts.
	PerHost int
	Ratio   float64
}

// A Range is the elements from Start up to End.
type Range struct{ Start, End int }

// Len counts the elements.
func (r Range) Len() int { return r.End - r.Start }

// Part returns part i of n that differ by at most one element, the longer ones first.
func (r Range) Part(i, n int) Range {
	if n == 1 {
		return r
	}
	size, longer := r.Len()/n, r.Len()%n
	start := r.Start + i*size
	return Range{start + min(i, longer), start + size + min(i+1, longer)}
}

// Overlaps reports whether the two share an element.
func (r Range) Overlaps(o Range) bool { return max(r.Start, o.Start) < min(r.End, o.End) }

// None stands for the peer of a step that has no send, or no receive.
const None = -1

// A Step is at most one send and one receive.
type Step struct {
	To, From      int
	Send, Receive Range
	// Reduce says that what arrives is combined with what is there, and does not replace it.
	Reduce bool
}

var idle = Step{To: None, From: None}

// A Schedule is the steps of all ranks.
type Schedule struct {
	// Steps is their number at each rank. Window is how far sends may run ahead of receives.
	Steps, Window int

	plan Plan
	// Each of the segments goes through the same stages, inFlight of them at a time.
	stages, segments, inFlight int
	// closing counts the steps of a barrier at the end.
	closing int
	rails   rails
}

// New returns the schedule of a plan.
func New(p Plan) Schedule {
	s := Schedule{plan: p, segments: 1, inFlight: 1}
	rings, largest := 1, ceilDiv(p.Length, p.Ranks)
	switch p.Operation {
	case AllReduce:
		switch p.Algorithm {
		case Doubling:
			s.stages, largest = newTree(p.Ranks).doublingStages(), p.Length
		case Rabenseifner:
			s.stages, largest = newTree(p.Ranks).halvingStages(), ceilDiv(p.Length, 2)
		case Ring:
			s.stages = 2 * (p.Ranks - 1)
		case Rail:
			s.stages, s.rails = 2*(p.Ranks-1), newRails(p)
			rings = s.rails.rings()
			largest = ceilDiv(largest, rings)
		}
	case ReduceScatter, AllGather, AllToAll:
		s.stages = p.Ranks - 1
	case Broadcast:
		// Without the barrier, the root would not learn that a rank had failed or disagreed.
		s.stages, s.closing, largest = ceilLog2(p.Ranks), ceilLog2(p.Ranks), p.Length
		if p.Algorithm == Ring {
			s.stages = p.Ranks - 1
		}
	case Barrier:
		s.closing, largest = ceilLog2(p.Ranks), 0
	}
	if p.Segment > 0 && largest > p.Segment {
		s.segments = ceilDiv(largest, p.Segment)
		s.inFlight = min(max(p.InFlight, 1), s.segments)
		s.segments = ceilDiv(s.segments, s.inFlight) * s.inFlight
	}
	s.Window = s.inFlight * rings
	s.Steps = s.stages*s.segments*rings + s.closing*s.Window
	return s
}

// Step returns step i of a rank.
func (s *Schedule) Step(rank, i int) Step {
	p := &s.plan
	stage, lane := i, 0
	if s.Window > 1 {
		stage, lane = i/s.Window, i%s.Window
	}
	segment, ring := lane, 0
	if s.Window > s.inFlight {
		segment, ring = lane%s.inFlight, lane/s.inFlight
	}
	if s.closing > 0 {
		if last := s.stages * s.segments / s.inFlight; stage >= last {
			if lane > 0 {
				return idle
			}
			return disseminate(p.Ranks, rank, stage-last)
		}
	}
	if stage >= s.stages {
		stage, segment = stage%s.stages, segment+stage/s.stages*s.inFlight
	}

	whole := Range{0, p.Length}
	var step Step
	switch p.Operation {
	case AllReduce:
		switch p.Algorithm {
		case Doubling:
			return newTree(p.Ranks).double(rank, stage, whole.Part(segment, s.segments))
		case Rabenseifner:
			return newTree(p.Ranks).halve(rank, stage, whole.Part(segment, s.segments))
		case Ring:
			step = circulate(p.Ranks, rank, stage, 0, whole)
		case Rail:
			step = s.rails.step(rank, stage, ring)
		}
	case ReduceScatter:
		step = circulate(p.Ranks, rank, stage, -1, whole)
	case AllGather:
		step = circulate(p.Ranks, rank, stage+p.Ranks-1, -1, whole)
	case AllToAll:
		step = exchange(p.Ranks, rank, stage, whole)
	case Broadcast:
		step = spread(p, rank, stage)
	}
	// Cutting the chunks, and not the vector, keeps the order of additions whatever the segment.
	step.Send, step.Receive = step.Send.Part(segment, s.segments), step.Receive.Part(segment, s.segments)
	return step
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func ceilLog2(n int) int { return bits.Len(uint(n - 1)) }

// wrap returns i modulo n, for a negative i too.
func wrap(i, n int) int {
	i %= n
	if i < 0 {
		i += n
	}
	return i
}
