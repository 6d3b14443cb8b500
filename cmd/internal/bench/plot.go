package bench

import (
	"errors"
	"fmt"
	"image/color"
	"io"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
)

// Plot writes a PNG of the latencies: how they are spread, and their tail.
func (r Result) Plot(out io.Writer) error {
	if r.latencies == nil {
		return errors.New("--plot needs the latency of each call, which --stream and " + ucxProgram + " do not have; add --compare in place of --transport")
	}
	var spread, tail plotter.XYs
	calls := float64(r.latencies.calls)
	left := calls
	for i, n := range r.latencies.buckets {
		if n > 0 {
			x, after := micros(i), left-float64(n)
			spread = append(spread, plotter.XY{X: x, Y: 100 * (1 - left/calls)}, plotter.XY{X: x, Y: 100 * (1 - after/calls)})
			tail = append(tail, plotter.XY{X: x, Y: left}, plotter.XY{X: x, Y: max(after, 1)})
			left = after
		}
	}
	quicker, slower := chart.NewPanel("latency (µs)", "quicker calls (%)"), chart.NewPanel("latency (µs)", "slower calls")
	quicker.Add(chart.Line(0, spread))
	slower.Add(chart.Line(0, tail))
	for _, axis := range []*plot.Axis{&quicker.X, &slower.X, &slower.Y} {
		chart.WholeDecades(axis)
	}
	f := chart.NewFigure(fmt.Sprintf("%s, %s: %d calls, p50 %.1f µs, p99 %.1f µs",
		r.system(), r.Describe(), r.latencies.calls, r.P50Micros, r.P99Micros))
	f.Panels = []*plot.Plot{quicker, slower}
	return f.WritePNG(out)
}

// A barChart is one figure of some results.
type barChart struct {
	title, unit string
	figure      figure
	results     []Result
}

// Plot writes a PNG with a chart for each workload, of the figure that it is run for.
func (c Comparison) Plot(out io.Writer) error {
	var charts []*barChart
	for _, r := range c.Results {
		w := r.Workload
		w.Borrow = false // those bars join the others
		i := slices.IndexFunc(charts, func(b *barChart) bool { return b.title == w.Describe() })
		if i < 0 {
			i, charts = len(charts), append(charts, newBarChart(w))
		}
		charts[i].results = append(charts[i].results, r)
	}
	f := chart.NewFigure(fmt.Sprintf("verbatim bench --compare --rounds %d: medians", c.Rounds))
	for _, b := range charts {
		panel, err := b.panel()
		if err != nil {
			return err
		}
		f.Panels = append(f.Panels, panel)
	}
	return f.WritePNG(out)
}

func newBarChart(w Workload) *barChart {
	switch title := w.Describe(); {
	case w.Beside != "":
		return &barChart{title: title, unit: "p99 (µs); less is better", figure: p99}
	case w.Rate > 0:
		return &barChart{title: title, unit: "CPU for a call (µs); less is better", figure: cpu}
	case w.payloadSize() > floorPacket || w.Stream && w.Protobuf:
		return &barChart{title: title, unit: "Gb/s", figure: func(r *Result) float64 { return r.GbitPerSecond }}
	case w.Stream:
		return &barChart{title: title, unit: "millions of messages/s", figure: func(r *Result) float64 { return r.CallsPerSecond / 1e6 }}
	case w.Callers > 1:
		return &barChart{title: title, unit: "thousands of calls/s", figure: func(r *Result) float64 { return r.CallsPerSecond / 1e3 }}
	default:
		return &barChart{title: title, unit: "p50 (µs); less is better", figure: p50}
	}
}

func (b *barChart) panel() (*plot.Plot, error) {
	const barWidth, roomForLabels = 8, 1.2
	p := chart.NewPanel(b.unit, "")
	p.Title.Text = b.title
	// The first bar is drawn lowest.
	slices.SortStableFunc(b.results, func(x, y Result) int {
		return slices.Index(compared, x.Transport) - slices.Index(compared, y.Transport)
	})
	slices.Reverse(b.results)
	var names []string
	var values plotter.XYLabels
	for i, r := range b.results {
		value := b.figure(&r)
		bar, err := plotter.NewBarChart(plotter.Values{value}, barWidth)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, ink(r.Transport)
		p.Add(bar)
		r.Workload = Workload{ReplySize: DefaultReplySize, Borrow: r.Borrow} // the title says the rest
		names = append(names, r.name())
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: value, Y: float64(i)}), append(values.Labels, " "+threeDigits(value))
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return nil, err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.X.Tick.Marker = plot.TickerFunc(shortTicks)
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, p.X.Max*roomForLabels, -0.5, float64(len(names))-0.5
	return p, nil
}

// ink has a colour for each of Verbatim's transports, one for the RPC peers, and one for the rest.
func ink(transport string) color.Color {
	switch {
	case ours(transport):
		return chart.Ink(slices.Index(goalTransports, transport))
	case hasCallers(transport):
		return chart.Ink(len(goalTransports))
	}
	return chart.Ink(len(goalTransports) + 1)
}

func threeDigits(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// shortTicks are the usual ones, without trailing zeros.
func shortTicks(least, most float64) []plot.Tick {
	ticks := plot.DefaultTicks{}.Ticks(least, most)
	for i, t := range ticks {
		if t.Label != "" {
			ticks[i].Label = fmt.Sprintf("%.6g", t.Value)
		}
	}
	return ticks
}
