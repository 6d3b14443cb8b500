package report

import (
	"io"
	"slices"

	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"

	"github.com/verbatim-rpc/verbatim/cmd/internal/chart"
)

// Sweep writes a PNG of the leading measures against a setting, which must differ among the runs.
// It has a line for each combination of the other settings, through the means over seeds.
func Sweep(out io.Writer, runs []Run, setting string) error {
	place := runs[0].Settings.index(setting)
	var values []string
	for _, r := range runs {
		if value := r.Settings[place].Value; !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	figure, lines := chart.NewFigure(heading(runs)), groupBut(runs, setting, "seed")
	for _, c := range columnsOf(runs[0]) {
		if means, _ := c.mean(runs); c.kind != leading || len(means) == 0 {
			continue
		}
		panel := chart.NewPanel(setting, c.title)
		for i, g := range lines {
			var points plotter.XYs
			for x, value := range values {
				means, _ := c.mean(slices.DeleteFunc(slices.Clone(g.runs), func(r Run) bool { return r.Settings[place].Value != value }))
				if len(means) > 0 {
					points = append(points, plotter.XY{X: float64(x), Y: means[0]})
				}
			}
			line := chart.Line(i, points)
			panel.Add(line, &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: chart.Ink(i), Radius: 2, Shape: draw.CircleGlyph{}}})
			if len(figure.Panels) == 0 && len(lines) > 1 {
				figure.Legend.Add(g.settings.label(), line)
			}
		}
		panel.NominalX(values...)
		panel.X.Min, panel.X.Max, panel.Y.Min, panel.Y.Max = -0.3, float64(len(values))-0.7, 0, panel.Y.Max*1.05
		figure.Panels = append(figure.Panels, panel)
	}
	return figure.WritePNG(out)
}
