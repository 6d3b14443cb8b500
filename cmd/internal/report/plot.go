package report

import (
	"cmp"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
	"github.com/verbatim-rpc/verbatim/sim"
)

const (
	// The queue is drawn as means of this many points.
	queuePoints = 250
	// Slowdowns are averaged in this many bins of equally many messages.
	sizeBins = 14
	// logSpread is the ratio of two runs' queues from which they need a logarithmic axis.
	logSpread = 20
)

// Plot writes a PNG of the runs' rates and queues over time, and of their slowdowns by
// size if they have messages. A single run shows the rate of each flow. Monitoring shows the
// first run's replay of an event instead.
func Plot(out io.Writer, runs []Run) error {
	if runs[0].Monitoring != nil {
		return replay(out, runs[0])
	}
	rate, queue := chart.NewPanel("time (ms)", "goodput (Gb/s)"), chart.NewPanel("time (ms)", "queue (KB)")
	slowdown := chart.NewPanel("message size (bytes)", "mean slowdown")
	figure := chart.NewFigure(heading(runs))

	least, most := math.Inf(1), 0.0
	for _, r := range runs {
		least, most = min(least, float64(r.QueueMean)), max(most, float64(r.QueueMean))
	}
	var floor float64
	if most > logSpread*max(least, 1000) {
		floor = 1
		chart.Logarithmic(&queue.Y)
	}
	for i, r := range runs {
		series := r.Trace.Flows
		if len(runs) > 1 || len(series) == 0 {
			series = [][]float64{r.Trace.Goodput}
		}
		if r.Victim != nil && len(runs) > 1 {
			rate.Y.Label.Text, series = "victim's goodput (Gb/s)", r.Trace.Flows[len(r.Trace.Flows)-1:]
		}
		for j, values := range series {
			rate.Add(chart.Line(i+j, overTime(values, len(values), r.Duration, 1, 0)))
		}
		l := chart.Line(i, overTime(r.Trace.Queue, queuePoints, r.Duration, 1e-3, floor))
		queue.Add(l)
		if len(runs) > 1 {
			figure.Legend.Add(r.Settings.label(), l)
		}
		if len(r.Trace.Messages) > 0 {
			slowdown.Add(chart.Line(i, bySize(r.Trace.Messages)))
		}
	}
	for _, axis := range []*plot.Axis{&rate.X, &queue.X} {
		axis.Min, axis.Max = 0, slices.MaxFunc(runs, func(a, b Run) int { return cmp.Compare(a.Duration, b.Duration) }).Duration
	}
	rate.Y.Min, rate.Y.Max, queue.Y.Min = 0, max(rate.Y.Max*1.05, 1e-3), floor
	figure.Panels = []*plot.Plot{rate}
	if slices.ContainsFunc(runs, func(r Run) bool { return len(r.Trace.Queue) > 0 }) {
		figure.Panels = append(figure.Panels, queue)
	}
	if slices.ContainsFunc(runs, func(r Run) bool { return r.Messages > 0 }) {
		chart.WholeDecades(&slowdown.X)
		chart.WholeDecades(&slowdown.Y)
		figure.Panels = append(figure.Panels, slowdown)
	}
	return figure.WritePNG(out)
}

// overTime averages a series down to so many points, scaled, and no lower than floor.
func overTime(values []float64, count int, duration, scale, floor float64) plotter.XYs {
	count = min(count, len(values))
	points := make(plotter.XYs, count)
	for i := range points {
		var sum float64
		part := values[i*len(values)/count : (i+1)*len(values)/count]
		for _, v := range part {
			sum += v
		}
		points[i] = plotter.XY{X: duration * (float64(i) + 0.5) / float64(count), Y: max(floor, scale*sum/float64(len(part)))}
	}
	return points
}

func bySize(messages []sim.Message) (points plotter.XYs) {
	sorted := slices.SortedStableFunc(slices.Values(messages), func(a, b sim.Message) int { return cmp.Compare(a.Size, b.Size) })
	for len(sorted) > 0 {
		// A bin does not part messages of one size.
		n := min(len(sorted), 1+len(messages)/sizeBins)
		for n < len(sorted) && sorted[n].Size == sorted[n-1].Size {
			n++
		}
		var sum float64
		for _, m := range sorted[:n] {
			sum += m.Slowdown
		}
		points, sorted = append(points, plotter.XY{X: float64(sorted[n/2].Size), Y: max(1, sum/float64(n))}), sorted[n:]
	}
	return points
}
