package debug

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"brief": diagnosis.Brief, "size": size, "stages": stages, "mean": mean, "plot": plot, "uses": uses, "latest": latest,
	"method": func(name string) string { return cmp.Or(strings.TrimPrefix(name, "/"), "(unnamed)") },
	"span":   func(c snapshot.Curve) string { return diagnosis.Brief(c.Window * time.Duration(c.Windows)) },
	"peak":   func(c snapshot.Curve) string { return humanize.SIWithDigits(peak(c)*1e6, 1, "b/s") },
}).Parse(pageSource))

// render draws a snapshot. A live page reloads itself.
func render(w io.Writer, p *snapshot.Process, live bool) error {
	report := diagnosis.Analyse(diagnosis.Input{Sources: []diagnosis.Source{{Name: p.Name, Now: p}}, Slow: diagnosis.DefaultSlow})
	return page.Execute(w, map[string]any{"Process": p, "Live": live, "Findings": append([]diagnosis.Finding{report.Finding}, report.Others...)})
}

// size takes a count of bytes of any integer type.
func size(bytes any) string {
	return humanize.IBytes(reflect.ValueOf(bytes).Convert(reflect.TypeFor[uint64]()).Uint())
}

// A part is one stage's piece of a bar.
type part struct {
	Stage   snapshot.Stage
	Time    time.Duration
	Percent float64
}

func stages(t snapshot.Times) (parts []part) {
	for stage, d := range t {
		if d > 0 {
			parts = append(parts, part{snapshot.Stage(stage), d, math.Floor(1000*d.Seconds()/t.Total().Seconds()) / 10})
		}
	}
	return parts
}

func mean(m snapshot.Method) snapshot.Times {
	for stage := range m.Times {
		m.Times[stage] /= time.Duration(m.Calls)
	}
	return m.Times
}

func uses(m snapshot.Memory) string {
	var parts []string
	for _, use := range slices.Sorted(maps.Keys(m.Uses)) {
		parts = append(parts, use+" "+size(m.Uses[use]))
	}
	return strings.Join(parts, ", ")
}

// latest returns the last few operations, the newest first.
func latest(all []snapshot.Operation) []snapshot.Operation {
	const shown = 8
	few := slices.Clone(all[max(len(all)-shown, 0):])
	slices.Reverse(few)
	return few
}

func peak(c snapshot.Curve) float64 {
	return slices.MaxFunc(c.Steps, func(a, b snapshot.Step) int { return cmp.Compare(a.Mbps, b.Mbps) }).Mbps
}

// plot returns an SVG path, in a box that is 100 high and has one unit for each window.
func plot(c snapshot.Curve) string {
	var path strings.Builder
	top := cmp.Or(peak(c), 1)
	path.WriteString("M0 100")
	for _, step := range c.Steps {
		fmt.Fprintf(&path, "H%dV%.1f", step.From, 100*(1-step.Mbps/top))
	}
	fmt.Fprintf(&path, "H%dV100", c.Windows)
	return path.String()
}
