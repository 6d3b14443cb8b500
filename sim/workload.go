package sim

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
)

// A Workload is a distribution of message sizes.
type Workload struct {
	Name string
	// points rise in both size and share, and the last has a share of 1.
	points []point
	// continuous spreads the share between two points evenly over the sizes between.
	continuous bool
	// unit is the bytes that a size of 1 in its file stood for, if that is more than one.
	unit int64
	// statedMean is the mean that its file gives, in bytes, or 0.
	statedMean float64
}

// A point says that share of all messages have at most size bytes.
type point struct{ size, share float64 }

// builtIn are the workloads that need no file.
var builtIn = []*Workload{
	// Half are calls of a packet, and nearly all the bytes are in the largest 15%.
	{Name: "mixed", points: []point{{32, 0}, {1e3, 0.5}, {200e3, 0.85}, {3e6, 1}}, continuous: true},
	// Mostly small calls, with a few values of up to half a megabyte.
	{Name: "calls", points: []point{{64, 0}, {512, 0.5}, {4096, 0.8}, {64e3, 0.95}, {500e3, 1}}, continuous: true},
	// Only calls that are too small to congest a link.
	{Name: "small", points: []point{{64, 0}, {4096, 0.5}, {16e3, 1}}, continuous: true},
}

// Mean is the mean size in bytes.
func (w *Workload) Mean() (mean float64) {
	last := point{size: w.points[0].size}
	for _, p := range w.points {
		size := p.size
		if w.continuous {
			size = (size + last.size) / 2
		}
		mean, last = mean+size*(p.share-last.share), p
	}
	return mean
}

// quantile is the size that the given share of messages do not exceed.
func (w *Workload) quantile(share float64) int64 {
	i := sort.Search(len(w.points)-1, func(i int) bool { return w.points[i].share > share })
	size := w.points[i].size
	if w.continuous && i > 0 {
		low, high := w.points[i-1], w.points[i]
		size = low.size + (high.size-low.size)*(share-low.share)/(high.share-low.share)
	}
	return max(1, int64(math.Round(size)))
}

func (w *Workload) draw(random *rand.Rand) int64 { return w.quantile(random.Float64()) }

// meanPackets is how many packets of mtu bytes a message takes on average.
func (w *Workload) meanPackets(mtu int) float64 {
	// The whole packets follow from the mean. What the last one lacks is bounded, and so
	// can be sampled.
	const samples = 4096
	var lacking int64
	for i := range samples {
		lacking += (int64(mtu) - w.quantile((float64(i)+0.5)/samples)%int64(mtu)) % int64(mtu)
	}
	return (w.Mean() + float64(lacking)/samples) / float64(mtu)
}

// weighted turns sizes with weights, in any order, into a distribution.
func weighted(rows []point) []point {
	slices.SortStableFunc(rows, func(a, b point) int { return cmp.Compare(a.size, b.size) })
	for i := 1; i < len(rows); i++ {
		rows[i].share += rows[i-1].share
	}
	return normalised(rows)
}

func normalised(points []point) []point {
	total := points[len(points)-1].share
	for i := range points {
		points[i].share /= total
	}
	return points
}
