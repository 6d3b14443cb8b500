package schedule

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

// run executes a plan on vectors of any type. Every send starts as early as the rules allow, so a
// schedule whose window is too wide sends stale elements. It returns how many each rank sent to each.
func run[T any](t *testing.T, p Plan, in, out [][]T, add func(a, b T) T) (sent [][]int) {
	t.Helper()
	s := New(p)
	flying := map[[2]int][]T{}
	for range p.Ranks {
		sent = append(sent, make([]int, p.Ranks))
	}
	for i := -s.Window; i < s.Steps; i++ {
		for r := range p.Ranks {
			if i >= 0 && s.Step(r, i).From != None {
				step := s.Step(r, i)
				theirs := s.Step(step.From, i)
				if theirs.To != r || theirs.Send.Len() != step.Receive.Len() {
					t.Fatalf("%+v: step %d is %+v at rank %d, and %+v at its peer", p, i, step, r, theirs)
				}
				for k, v := range flying[[2]int{step.From, i}] {
					if step.Reduce {
						v = add(out[r][step.Receive.Start+k], v)
					}
					out[r][step.Receive.Start+k] = v
				}
				delete(flying, [2]int{step.From, i})
			}
			if next := i + s.Window; next < s.Steps && s.Step(r, next).To != None {
				step := s.Step(r, next)
				flying[[2]int{r, next}] = slices.Clone(in[r][step.Send.Start:step.Send.End])
				sent[r][step.To] += step.Send.Len()
			}
		}
	}
	if len(flying) > 0 {
		t.Fatalf("%+v: %d messages were never received", p, len(flying))
	}
	return sent
}

func vectors[T any](p Plan, element func(rank, i int) T) [][]T {
	all := make([][]T, p.Ranks)
	for r := range all {
		for i := range p.Length {
			all[r] = append(all[r], element(r, i))
		}
	}
	return all
}

// An element has its index in the upper half, and a bit for its rank in the lower.
func marked(rank, i int) uint64 { return uint64(i)<<32 | 1<<rank }

func sum(a, b uint64) uint64 { return a + b }

func TestEveryOperationGivesItsResult(t *testing.T) {
	for ranks := 1; ranks <= 17; ranks++ {
		for _, length := range []int{0, 1, ranks - 1, 53} {
			for _, segment := range []int{0, 2} {
				for algorithm := range Rail + 1 {
					for operation := range Barrier {
						if algorithm == Doubling || operation == AllReduce || operation == Broadcast && algorithm == Ring {
							check(t, Plan{
								Operation: operation, Algorithm: algorithm, Ranks: ranks, Length: length, Root: ranks / 2,
								Segment: segment, InFlight: 3, PerHost: 2 + ranks%3, Ratio: 1.5,
							})
						}
					}
				}
			}
		}
	}
}

func check(t *testing.T, p Plan) {
	if p.Operation == AllToAll {
		p.Length *= p.Ranks
	}
	in := vectors(p, marked)
	out := in
	if p.Operation == AllToAll {
		out = vectors(p, marked)
	}
	run(t, p, in, out, sum)
	for r := range p.Ranks {
		for owner := range p.Ranks {
			part := Range{0, p.Length}.Part(owner, p.Ranks)
			for i := part.Start; i < part.End; i++ {
				want := uint64(i*p.Ranks)<<32 | (1<<p.Ranks - 1)
				switch p.Operation {
				case ReduceScatter:
					if owner != r {
						continue
					}
				case AllGather:
					want = marked(owner, i)
				case Broadcast:
					want = marked(p.Root, i)
				case AllToAll:
					want = marked(owner, i+(r-owner)*part.Len())
				}
				if out[r][i] != want {
					t.Fatalf("%+v: element %d of rank %d is %#x, not %#x", p, i, r, out[r][i], want)
				}
			}
		}
	}
}

func TestNoRankFinishesBeforeAllHaveStarted(t *testing.T) {
	for ranks := 1; ranks <= 17; ranks++ {
		for operation := range Barrier + 1 {
			for algorithm := range Rail {
				s := New(Plan{Operation: operation, Algorithm: algorithm, Ranks: ranks, Root: ranks - 1})
				heard := make([]int, ranks)
				for i := range s.Steps {
					before := slices.Clone(heard)
					for r := range heard {
						if from := s.Step(r, i).From; from != None {
							heard[r] |= before[from] | 1<<from
						}
					}
				}
				for r := range heard {
					if heard[r]|1<<r != 1<<ranks-1 {
						t.Fatalf("%+v: rank %d has heard only of %b", s.plan, r, heard[r])
					}
				}
			}
		}
	}
}

func TestDoublingAndRabenseifnerAddAlongOneTree(t *testing.T) {
	bracket := func(a, b string) string { return "(" + min(a, b) + "+" + max(a, b) + ")" }
	for ranks := 1; ranks <= 17; ranks++ {
		var level []string
		for r := range ranks {
			if leaf := Leaf(ranks, r); leaf < len(level) {
				level[leaf] = bracket(level[leaf], fmt.Sprint(r))
			} else {
				level = append(level, fmt.Sprint(r))
			}
		}
		for len(level) > 1 {
			level = append(level[2:], bracket(level[0], level[1]))
		}
		for _, algorithm := range []Algorithm{Doubling, Rabenseifner} {
			p := Plan{Algorithm: algorithm, Ranks: ranks, Length: 19, Segment: 4, InFlight: 2}
			v := vectors(p, func(rank, _ int) string { return fmt.Sprint(rank) })
			run(t, p, v, v, bracket)
			if got := slices.Compact(slices.Concat(v...)); !slices.Equal(got, level) {
				t.Errorf("%+v adds %v, not %v", p, got, level)
			}
		}
	}
}

func TestRailsKeepToTheirRailAndShareTheNICs(t *testing.T) {
	for _, c := range []struct {
		hosts, perHost int
		ratio, crosses float64
	}{
		{4, 8, 0, 1. / 8}, {4, 8, 1, 1. / 2}, {4, 8, 2, 1. / 3}, {4, 8, 3, 1. / 4}, {4, 8, 20, 1. / 8},
		{3, 8, 1, 1. / 4}, {5, 6, 2, 1. / 3}, {2, 2, 0, 1. / 2},
	} {
		ranks := c.hosts * c.perHost
		p := Plan{Algorithm: Rail, Ranks: ranks, Length: 24 * ranks, PerHost: c.perHost, Ratio: c.ratio}
		check(t, p)
		v := vectors(p, marked)
		for r, sent := range run(t, p, v, v, sum) {
			crossed := 0
			for to, n := range sent {
				if n > 0 && to/c.perHost != r/c.perHost {
					crossed += n
					if to%c.perHost != r%c.perHost {
						t.Fatalf("%+v: rank %d changes rail to reach %d", c, r, to)
					}
				}
			}
			if got := float64(crossed) / float64(48*(ranks-1)); math.Abs(got-c.crosses) > 0.01 {
				t.Errorf("%+v: rank %d sends %.3f of its bytes through its NIC", c, r, got)
			}
		}
	}
}

func TestAStepOfAHugeJobAllocatesNothing(t *testing.T) {
	for algorithm := range Rail + 1 {
		allocations := testutil.Allocations(0, 1, func() {
			s := New(Plan{Algorithm: algorithm, Ranks: 1 << 17, Length: 1 << 30, PerHost: 8, Ratio: 2})
			step := s.Step(77777, s.Steps-1)
			if back := s.Step(step.To, s.Steps-1); back.From != 77777 || back.Receive != step.Send {
				t.Errorf("algorithm %d: %+v is met by %+v", algorithm, step.To, back.From)
			}
		})
		if allocations > 0 {
			t.Errorf("algorithm %d allocates %v times", algorithm, allocations)
		}
	}
}
