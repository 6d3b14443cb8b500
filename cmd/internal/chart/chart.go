// Package chart gives the plots of the benchmark and the simulator one look.
package chart

import (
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
)

const panelWidth, panelHeight = 4 * vg.Inch, 2.8 * vg.Inch

// inks are Okabe and Ito's, which the colour-blind can tell apart.
var inks = []color.RGBA{
	{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{230, 159, 0, 255}, {86, 180, 233, 255}, {0, 0, 0, 255},
}

// Ink returns the colour of a series.
func Ink(index int) color.Color { return inks[index%len(inks)] }

// NewPanel returns an empty panel with these labels on its axes.
func NewPanel(x, y string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = x, y
	return p
}

// Line draws a series, with dashes once the inks have run out.
func Line(index int, points plotter.XYs) *plotter.Line {
	l := &plotter.Line{XYs: points, LineStyle: vgdraw.LineStyle{Color: Ink(index), Width: 1.2}}
	if index/len(inks)%2 == 1 {
		l.Dashes = []vg.Length{4, 2}
	}
	return l
}

// Logarithmic makes an axis so. Its values must be positive.
func Logarithmic(axis *plot.Axis) { axis.Scale, axis.Tick.Marker = plot.LogScale{}, decades{} }

// WholeDecades makes an axis logarithmic, and widens it to powers of ten.
func WholeDecades(axis *plot.Axis) {
	Logarithmic(axis)
	axis.Min, axis.Max = math.Pow(10, math.Floor(math.Log10(axis.Min))), math.Pow(10, math.Floor(math.Log10(axis.Max))+1)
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

// A Figure is panels in rows of three, under a title and with a legend to their right.
type Figure struct {
	Title  string
	Panels []*plot.Plot
	Legend plot.Legend
}

// NewFigure returns a figure with no panels.
func NewFigure(title string) *Figure {
	f := &Figure{Title: title, Legend: plot.NewLegend()}
	f.Legend.Top, f.Legend.Left, f.Legend.Padding, f.Legend.TextStyle.Font.Size = true, true, 3, 10
	return f
}

// WritePNG draws the figure, which must have a panel.
func (f *Figure) WritePNG(out io.Writer) error {
	return (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(out, paletted(f.compose()))
}

func (f *Figure) compose() image.Image {
	const pad = 3 * vg.Millimeter
	columns := min(len(f.Panels), 3)
	rows := slices.Collect(slices.Chunk(f.Panels, columns))
	last := &rows[len(rows)-1]
	*last = append(*last, make([]*plot.Plot, columns-len(*last))...)

	legendWidth, height := f.Legend.Rectangle(vgdraw.Canvas{}).Size().X, panelHeight*vg.Length(len(rows))
	img := vgimg.New(panelWidth*vg.Length(columns)+legendWidth+pad, height)
	whole := vgdraw.New(img)
	style := f.Legend.TextStyle
	style.YAlign = vgdraw.YTop
	whole.FillText(style, vg.Point{X: pad, Y: height - pad/2}, f.Title)

	body := vgdraw.Crop(whole, pad/2, -legendWidth-2*pad, pad/2, -3*pad)
	canvases := plot.Align(rows, vgdraw.Tiles{Rows: len(rows), Cols: columns, PadX: 2 * pad, PadY: 2 * pad}, body)
	for i, panel := range f.Panels {
		panel.Draw(canvases[i/columns][i%columns])
	}
	f.Legend.Draw(vgdraw.Crop(whole, body.Max.X+pad, 0, 0, -3*pad))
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
