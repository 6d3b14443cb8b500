package wavesketch

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/testutil"
)

func curveOf(shape Shape, counts []float64) *Curve {
	c := &Curve{Shape: shape}
	for w, n := range counts {
		if n > 0 {
			c.Add(1000+int64(w), int64(n)-1)
			c.Add(1000+int64(w), 1)
		}
	}
	return c
}

func squaredError(a, b []float64) (sum float64) {
	for i := range a {
		sum += (a[i] - b[i]) * (a[i] - b[i])
	}
	return sum
}

// bursts is a flow that now and then changes its rate or pauses. It starts and ends with a count.
func bursts(random *rand.Rand, windows int) []float64 {
	counts, level := make([]float64, windows), 0
	for w := range counts {
		if random.IntN(100) == 0 {
			level = random.IntN(2) * random.IntN(100_000)
		}
		counts[w] = float64(level + random.IntN(1+level/10))
	}
	counts[0]++
	counts[windows-1]++
	return counts
}

func TestAWorkedExample(t *testing.T) {
	exact := []float64{4, 6, 10, 12, 8, 6, 5, 5}
	got := curveOf(Shape{Windows: 8, Levels: 3, Details: 2}, exact).Report().Counts()
	if want := []float64{5, 5, 11, 11, 6, 6, 6, 6}; !slices.Equal(got, want) || squaredError(got, exact) != 10 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEveryDetailMakesItExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	cases := [][]float64{{7}, {1, 1, 2}, {3, 0, 0, 0, 0, 3}}
	for range 100 {
		cases = append(cases, bursts(random, 1+random.IntN(2048)))
	}
	for _, exact := range cases {
		r := curveOf(Shape{Windows: 2048, Levels: 8, Details: 2048}, exact).Report()
		if r.First != 1000 || !slices.Equal(r.Counts(), exact) {
			t.Fatalf("%d windows came back from %d as\n%v, not\n%v", len(exact), r.First, r.Counts(), exact)
		}
	}
}

// The error must be the energy of the smallest details, which a plain transform gives.
func TestTheLargestDetailsAreKept(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 20 {
		exact := bursts(random, Default.Windows)
		var energies []float64
		for sums, size := exact, 2.0; size <= 256; size *= 2 {
			var next []float64
			for pair := range slices.Chunk(sums, 2) {
				next, energies = append(next, pair[0]+pair[1]), append(energies, (pair[0]-pair[1])*(pair[0]-pair[1])/size)
			}
			sums = next
		}
		slices.Sort(energies)
		want := 0.0
		for _, energy := range energies[:len(energies)-Default.Details] {
			want += energy
		}
		r := curveOf(Default, exact).Report()
		if got := squaredError(r.Counts(), exact); math.Abs(got-want) > want*1e-9 || r.Bytes() > Default.Bytes() {
			t.Fatalf("the squared error is %g in %d bytes, want %g", got, r.Bytes(), want)
		}
	}
}

func TestItBeatsWiderWindowsOfItsSize(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	wavelet, plain := Shape{Windows: 2048, Levels: 8, Details: 37}, Shape{Windows: 2048, Levels: 5}
	if wavelet.Bytes() > plain.Bytes() {
		t.Fatalf("%d bytes are compared with %d", wavelet.Bytes(), plain.Bytes())
	}
	for range 20 {
		exact := bursts(random, 2048)
		ours, theirs := Compare(exact, curveOf(wavelet, exact).Report().Counts()), Compare(exact, curveOf(plain, exact).Report().Counts())
		if ours.Cosine <= theirs.Cosine {
			t.Errorf("wavelets give %+v, and wider windows %+v", ours, theirs)
		}
	}
}

func TestAPeriodEndsAndItsMemoryIsReused(t *testing.T) {
	c := curveOf(Default, bursts(rand.New(rand.NewPCG(4, 4)), 2048))
	if c.Add(1000+2048, 1) {
		t.Error("a window beyond the period was counted")
	}
	allocations := testutil.Allocations(0, 5, func() {
		c.Reset()
		for w := range int64(2048) {
			c.Add(w, w%7)
		}
	})
	if r := c.Report(); allocations > 0 || r.First != 0 || r.Windows != 2048 {
		t.Errorf("%v allocations gave %d windows from %d", allocations, r.Windows, r.First)
	}
}

func TestHeavyFlowsAreExactAndLeaveTheSharedRows(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	s := New(Layout{Shape: Shape{Windows: 256, Levels: 4, Details: 256}, Rows: 2, Width: 1, HeavyRows: 1, HeavyWidth: 1})
	heavy, light := make([]float64, 256), make([]float64, 256)
	for w := range heavy {
		heavy[w] = float64(1 + random.IntN(1000))
		s.Add(1, w, int64(heavy[w]))
		if w%3 == 1 {
			light[w] = float64(1 + random.IntN(10))
			s.Add(2, w, int64(light[w]))
		}
	}
	if e := s.Estimates(); !slices.Equal(e.Of(1), heavy) || !slices.Equal(e.Of(2), light) {
		t.Errorf("got\n%v and\n%v", e.Of(1), e.Of(2))
	}
}

func TestExactRowsNeverCountTooLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	layout := DefaultLayout
	layout.Shape, layout.HeavyRows = Shape{Windows: 128, Levels: 4, Details: 128}, 0
	s, exact := New(layout), make([][128]float64, 300)
	for w := range 128 {
		for range 10 {
			flow := random.IntN(1 + random.IntN(len(exact)))
			exact[flow][w] += 1000
			s.Add(uint64(flow), w, 1000)
		}
	}
	e, short := s.Estimates(), 0
	for flow := range exact {
		for w, n := range e.Of(uint64(flow)) {
			if n < exact[flow][w] {
				short++
			}
		}
	}
	if short > 0 || e.Bytes == 0 {
		t.Errorf("%d counts are too small, in a report of %d bytes", short, e.Bytes)
	}
}
