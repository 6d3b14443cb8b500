package report

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	vgdraw "gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/verbatim-rpc/verbatim/internal/sim"
)

const (
	panelWidth, panelHeight = 4 * vg.Inch, 2.8 * vg.Inch
	// The queue is drawn as means of this many points.
	queuePoints = 250
	// Slowdowns are averaged in this many bins of equally many messages.
	sizeBins = 14
	// logSpread is the ratio of two runs' queues from which they need a logarithmic axis.
	logSpread = 20
)

// inks are Okabe and Ito's, which the colour-blind can tell apart.
var inks = []color.RGBA{
	{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{230, 159, 0, 255}, {86, 180, 233, 255}, {0, 0, 0, 255},
}

// Plot writes a PNG of the runs' rates and queues over time, and of their slowdowns by
// size if they have messages. A single run shows the rate of each flow.
func Plot(out io.Writer, runs []Run) error {
	rate, queue := newPanel("time (ms)", "goodput (Gb/s)"), newPanel("time (ms)", "queue (KB)")
	slowdown := newPanel("message size (bytes)", "mean slowdown")
	legend := plot.NewLegend()
	legend.Top, legend.Left, legend.Padding, legend.TextStyle.Font.Size = true, true, 3, 10

	least, most := math.Inf(1), 0.0
	for _, r := range runs {
		least, most = min(least, float64(r.QueueMean)), max(most, float64(r.QueueMean))
	}
	var floor float64
	if most > logSpread*max(least, 1000) {
		floor, queue.Y.Scale, queue.Y.Tick.Marker = 1, plot.LogScale{}, decades{}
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
			rate.Add(line(i+j, overTime(values, len(values), r.Duration, 1, 0)))
		}
		l := line(i, overTime(r.Trace.Queue, queuePoints, r.Duration, 1e-3, floor))
		if queue.Add(l); len(runs) > 1 {
			legend.Add(r.label(), l)
		}
		if len(r.Trace.Messages) > 0 {
			slowdown.Add(line(i, bySize(r.Trace.Messages)))
		}
	}
	for _, axis := range []*plot.Axis{&rate.X, &queue.X} {
		axis.Min, axis.Max = 0, slices.MaxFunc(runs, func(a, b Run) int { return cmp.Compare(a.Duration, b.Duration) }).Duration
	}
	rate.Y.Min, rate.Y.Max, queue.Y.Min = 0, rate.Y.Max*1.05, floor
	panels := []*plot.Plot{rate, queue}
	if slices.ContainsFunc(runs, func(r Run) bool { return r.Messages > 0 }) {
		for _, axis := range []*plot.Axis{&slowdown.X, &slowdown.Y} {
			axis.Scale, axis.Tick.Marker = plot.LogScale{}, decades{}
			axis.Min, axis.Max = math.Pow(10, math.Floor(math.Log10(axis.Min))), math.Pow(10, math.Floor(math.Log10(axis.Max))+1)
		}
		panels = append(panels, slowdown)
	}
	return (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(out, paletted(compose(heading(runs), panels, &legend)))
}

func newPanel(x, y string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = x, y
	return p
}

func line(index int, points plotter.XYs) *plotter.Line {
	l := &plotter.Line{XYs: points, LineStyle: vgdraw.LineStyle{Color: inks[index%len(inks)], Width: 1.2}}
	if index/len(inks)%2 == 1 {
		l.Dashes = []vg.Length{4, 2}
	}
	return l
}

// overTime averages a series down to so many points, scaled, and no lower than floor.
func overTime(values []float64, count int, duration, scale, floor float64) plotter.XYs {
	points, width := make(plotter.XYs, count), len(values)/count
	for i := range points {
		var sum float64
		for _, v := range values[i*width:][:width] {
			sum += v
		}
		points[i] = plotter.XY{X: duration * (float64(i) + 0.5) / float64(count), Y: max(floor, scale*sum/float64(width))}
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

// decades labels a logarithmic axis with 1, 10, 100, 1K and so on.
type decades struct{}

func (decades) Ticks(least, most float64) []plot.Tick {
	ticks := plot.LogTicks{}.Ticks(least, most)
	for i := range ticks {
		if t := &ticks[i]; t.Label != "" {
			thousands := min(max(int(math.Round(math.Log10(t.Value)))/3, 0), 3)
			t.Label = fmt.Sprintf("%g%s", t.Value/math.Pow(1000, float64(thousands)), []string{"", "K", "M", "G"}[thousands])
		}
	}
	return ticks
}

// compose sets the panels side by side, under a title and with the legend to their right.
func compose(title string, panels []*plot.Plot, legend *plot.Legend) image.Image {
	const pad = 3 * vg.Millimeter
	legendWidth := legend.Rectangle(vgdraw.Canvas{}).Size().X
	img := vgimg.New(panelWidth*vg.Length(len(panels))+legendWidth+pad, panelHeight)
	whole := vgdraw.New(img)
	style := legend.TextStyle
	style.YAlign = vgdraw.YTop
	whole.FillText(style, vg.Point{X: pad, Y: panelHeight - pad/2}, title)

	body := vgdraw.Crop(whole, pad/2, -legendWidth-2*pad, pad/2, -3*pad)
	for i, canvas := range plot.Align([][]*plot.Plot{panels}, vgdraw.Tiles{Rows: 1, Cols: len(panels), PadX: 2 * pad}, body)[0] {
		panels[i].Draw(canvas)
	}
	legend.Draw(vgdraw.Crop(whole, body.Max.X+pad, 0, 0, -3*pad))
	return img.Image()
}

// paletted keeps a few tints of each ink, which makes the file a fraction of the size.
func paletted(img image.Image) image.Image {
	const tints = 6
	palette := color.Palette{color.White}
	for _, ink := range inks {
		for i := 1; i <= tints; i++ {
			tint := func(v uint8) uint8 { return uint8(255 - (255-int(v))*i/tints) }
			palette = append(palette, color.RGBA{tint(ink.R), tint(ink.G), tint(ink.B), 255})
		}
	}
	small := image.NewPaletted(img.Bounds(), palette)
	draw.Draw(small, small.Rect, img, image.Point{}, draw.Src)
	return small
}
