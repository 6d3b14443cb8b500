package report

import (
	"errors"
	"fmt"
	"io"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
)

// replay writes a PNG of a congestion event: its flows' rates as rebuilt and as they were, and the queue.
func replay(out io.Writer, run Run) error {
	r := run.Replay
	if r == nil {
		return errors.New("no congestion mark was sampled, so there is no event to plot; raise --load, or lower --sampling")
	}
	milliseconds := func(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
	line := func(ink int, values []float64, scale float64) *plotter.Line {
		points := make(plotter.XYs, len(values))
		for i, v := range values {
			points[i] = plotter.XY{X: milliseconds(r.Start + time.Duration(i)*r.Window), Y: scale * v}
		}
		return chart.Line(ink, points)
	}
	figure := chart.NewFigure(fmt.Sprintf("%s; the event at %s", heading([]Run{run}), r.Link))
	rebuilt, exact := chart.NewPanel("time (ms)", "rebuilt rate (Gb/s)"), chart.NewPanel("time (ms)", "exact rate (Gb/s)")
	for i, name := range r.Flows {
		l := line(i, r.Rebuilt[i], 1)
		rebuilt.Add(l)
		exact.Add(line(i, r.Exact[i], 1))
		figure.Legend.Add(name, l)
	}
	rebuilt.Y.Max = max(rebuilt.Y.Max, exact.Y.Max)
	exact.Y.Max = rebuilt.Y.Max

	const black = 6
	queue := chart.NewPanel("time (ms)", "true queue (KB)")
	samples := &plotter.Scatter{GlyphStyle: draw.GlyphStyle{Color: chart.Ink(1), Radius: 2, Shape: draw.CrossGlyph{}}}
	for _, at := range r.Samples {
		samples.XYs = append(samples.XYs, plotter.XY{X: milliseconds(at)})
	}
	queue.Add(line(black, r.Queue, 1e-3), samples)
	figure.Legend.Add("sampled mark", samples)
	figure.Panels = []*plot.Plot{rebuilt, exact, queue}
	return figure.WritePNG(out)
}
