package chart

import (
	"bytes"
	"errors"
	"image"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"gonum.org/v1/plot/plotter"
)

func TestPanelsComeInRowsOfThreeAndKeepTheirInks(t *testing.T) {
	drawn := func(panels int) *image.Paletted {
		f := NewFigure("title")
		for i := range panels {
			p := NewPanel("x", "y")
			p.Add(Line(i, plotter.XYs{{X: 0, Y: 0}, {X: 1, Y: 1}}))
			f.Panels = append(f.Panels, p)
		}
		var out bytes.Buffer
		if err := f.WritePNG(&out); err != nil {
			t.Fatal(err)
		}
		img, err := png.Decode(&out)
		if err != nil {
			t.Fatal(err)
		}
		return img.(*image.Paletted)
	}
	one, four := drawn(1), drawn(4)
	if a, b := one.Rect.Size(), four.Rect.Size(); b.X/a.X != 2 || (b.Y+1)/a.Y != 2 {
		t.Errorf("one panel takes %v, and four %v", a, b)
	}
	for i := range 4 {
		if !slices.Contains(four.Pix, uint8(four.Palette.Index(Ink(i)))) {
			t.Errorf("series %d does not show", i)
		}
	}
}

func TestALogarithmicAxisHasWholeDecades(t *testing.T) {
	axis := &NewPanel("x", "y").X
	axis.Min, axis.Max = 300, 2e5
	WholeDecades(axis)
	var labels []string
	for _, tick := range axis.Tick.Marker.Ticks(axis.Min, axis.Max) {
		if tick.Label != "" {
			labels = append(labels, tick.Label)
		}
	}
	if !slices.Equal(labels, []string{"100", "1K", "10K", "100K", "1M"}) {
		t.Error(labels)
	}
}

func TestAPlotThatFailsLeavesTheFileAlone(t *testing.T) {
	name, failure := filepath.Join(t.TempDir(), "plot.png"), errors.New("nothing to draw")
	for text, want := range map[string]error{"whole": nil, "half": failure} {
		err := Save(name, func(out io.Writer) error {
			_, _ = io.WriteString(out, text)
			return want
		})
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if saved, err := os.ReadFile(name); string(saved) != "whole" {
		t.Errorf("got %q, %v", saved, err)
	}
}
