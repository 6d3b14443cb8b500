// Package wavesketch keeps the rates of flows in short windows and in fixed memory, after μMon's
// WaveSketch. A [Curve] is one flow's counts as a Haar transform, of which only the largest details
// are kept. A [Sketch] hashes any number of flows to a fixed number of curves.
package wavesketch

import (
	"cmp"
	"slices"
	"time"
)

// Window is the time that μMon counts together.
const Window = 8192 * time.Nanosecond

const maxLevels = 16

// In a report, a count takes four bytes and a detail's place two. A curve starts with the numbers
// of its first and last windows.
const countBytes, detailBytes, headBytes = 4, 6, 4

// A Shape says how much a curve keeps.
type Shape struct {
	// Windows is the length of its period. The sum of each run of 2^Levels windows is exact, and
	// Levels is at most 16.
	Windows, Levels int
	// Details is how many differences within those runs are kept. With none, the runs are plain
	// wider windows.
	Details int
}

// Default is the shape that μMon's own code has. Its period is 16.8 ms.
var Default = Shape{Windows: 2048, Levels: 8, Details: 55}

// Bytes is the size of the largest report of a curve.
func (s Shape) Bytes() int { return headBytes + countBytes*s.runs(s.Windows) + detailBytes*s.Details }

func (s Shape) runs(windows int) int { return (windows + 1<<s.Levels - 1) >> s.Levels }

// A detail is the left half of a run of 2^level windows, minus the right half.
type detail struct {
	value      int64
	level, run int32
}

// energy is what the squared error grows by if d is dropped.
func (d detail) energy() float64 {
	return float64(d.value) * float64(d.value) / float64(int64(1)<<d.level)
}

// A Curve is the counts of one period, which starts with the first. It needs only its Shape set.
type Curve struct {
	Shape
	// first is the number of the period's first window. last counts from there to the latest, whose
	// count is not yet in the transform.
	first, count int64
	last         int
	sums         []int64
	// open has, by level, the details of the runs that hold the latest window.
	open [maxLevels]int64
	// kept is a heap, with the least energy first.
	kept []detail
}

// Add counts n in a window, or in the latest if that is later. It reports false, and does nothing,
// if the window is beyond the period.
func (c *Curve) Add(window, n int64) bool {
	if len(c.sums) == 0 {
		n := c.runs(c.Windows)
		c.first, c.sums = window, slices.Grow(c.sums, n)[:n]
		clear(c.sums)
	}
	if at := window - c.first; at >= int64(c.Windows) {
		return false
	} else if at > int64(c.last) {
		c.advance(int(at))
	}
	c.count += n
	return true
}

// Reset empties the curve, and keeps its memory.
func (c *Curve) Reset() { *c = Curve{Shape: c.Shape, sums: c.sums[:0], kept: c.kept[:0]} }

// advance ends the latest window, and every run that does not reach the next.
func (c *Curve) advance(next int) {
	c.sums[c.last>>c.Levels] += c.count
	for l := range c.Levels {
		if c.last>>l&1 == 0 {
			c.open[l] += c.count
		} else {
			c.open[l] -= c.count
		}
		if run := c.last >> (l + 1); run != next>>(l+1) && c.open[l] != 0 {
			c.keep(detail{c.open[l], int32(l + 1), int32(run)})
			c.open[l] = 0
		}
	}
	c.last, c.count = next, 0
}

// keep is a heap's push, by hand since container/heap would allocate on a call's path.
func (c *Curve) keep(d detail) {
	if c.Details == 0 {
		return
	}
	energy, i := d.energy(), len(c.kept)
	switch {
	case i < c.Details:
		c.kept = append(c.kept, d)
		for ; i > 0 && c.kept[(i-1)/2].energy() > energy; i = (i - 1) / 2 {
			c.kept[i] = c.kept[(i-1)/2]
		}
	case energy > c.kept[0].energy():
		for i = 0; 2*i+1 < len(c.kept); {
			child := 2*i + 1
			if child+1 < len(c.kept) && c.kept[child+1].energy() < c.kept[child].energy() {
				child++
			}
			if c.kept[child].energy() >= energy {
				break
			}
			c.kept[i], i = c.kept[child], child
		}
	default:
		return
	}
	c.kept[i] = d
}

// A Report is what is left of a curve's counts.
type Report struct {
	// First is the number of the first window, and Windows how many there are up to the last count.
	First   int64
	Windows int

	levels  int
	sums    []int64
	details []detail
}

// Report describes the counts so far.
func (c *Curve) Report() Report {
	if len(c.sums) == 0 {
		return Report{}
	}
	end := *c
	end.sums, end.kept = slices.Clone(c.sums), slices.Clone(c.kept)
	end.sums[c.last>>c.Levels] += c.count
	for l := range c.Levels {
		// A run whose right half is past the end needs no detail. One that is only short needs even 0.
		if c.last>>l&1 == 1 {
			end.keep(detail{c.open[l] - c.count, int32(l + 1), int32(c.last >> (l + 1))})
		}
	}
	slices.SortFunc(end.kept, byPlace)
	return Report{c.first, c.last + 1, c.Levels, end.sums[:c.runs(c.last+1)], end.kept}
}

func byPlace(a, b detail) int {
	return cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(a.run, b.run))
}

// Bytes is the size of the report.
func (r Report) Bytes() int {
	if r.Windows == 0 {
		return 0
	}
	return headBytes + countBytes*len(r.sums) + detailBytes*len(r.details)
}

// Counts rebuilds the count of each window. Their total is exact, and so some may be negative.
func (r Report) Counts() []float64 {
	counts := make([]float64, r.Windows)
	for run, sum := range r.sums {
		r.spread(counts, r.levels, run, float64(sum))
	}
	return counts
}

// spread divides a run's sum between its halves: by its detail, or else by their lengths.
func (r Report) spread(counts []float64, level, run int, sum float64) {
	if level == 0 {
		counts[run] = sum
		return
	}
	half := 1 << (level - 1)
	length := min(2*half, r.Windows-run<<level)
	if length <= half {
		r.spread(counts, level-1, 2*run, sum)
		return
	}
	left := sum * float64(half) / float64(length)
	if i, ok := slices.BinarySearchFunc(r.details, detail{level: int32(level), run: int32(run)}, byPlace); ok {
		left = (sum + float64(r.details[i].value)) / 2
	}
	r.spread(counts, level-1, 2*run, left)
	r.spread(counts, level-1, 2*run+1, sum-left)
}
