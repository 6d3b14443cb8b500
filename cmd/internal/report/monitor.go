package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/sim"
)

func monitored(title, format string, k kind, value func(*sim.Monitoring) float64) column {
	return column{title, format, func(r *result) []float64 { return []float64{value(r.Monitoring)} }, k}
}

var monitorColumns = []column{
	monitored("report Mb/s", "%.2f", leading, func(m *sim.Monitoring) float64 { return m.Report }),
	monitored("cosine", "%.3f", leading, func(m *sim.Monitoring) float64 { return m.Cosine }),
	monitored("relative error", "%.3f", leading, func(m *sim.Monitoring) float64 { return m.RelativeError }),
	monitored("energy ratio", "%.3f", plain, func(m *sim.Monitoring) float64 { return m.EnergyRatio }),
	monitored("plain Mb/s", "%.2f", plain, func(m *sim.Monitoring) float64 { return m.PlainReport }),
	monitored("plain cosine", "%.3f", leading, func(m *sim.Monitoring) float64 { return m.PlainCosine }),
	monitored("plain error", "%.3f", plain, func(m *sim.Monitoring) float64 { return m.PlainRelativeError }),
	monitored("heavy events", "%.0f", plain, func(m *sim.Monitoring) float64 { return float64(m.HeavyEvents) }),
	{"recall", "%.3f", func(r *result) []float64 { return optional(r.EventRecall) }, leading},
	monitored("mirror Mb/s", "%.1f", leading, func(m *sim.Monitoring) float64 { return m.Mirror }),
}

var diagnosisColumns = []column{
	{"time µs", "%.0f", func(r *result) []float64 { return []float64{r.Time} }, plain},
	{"right", "%.2f", func(r *result) []float64 {
		if r.Blamed == r.Injected {
			return []float64{1}
		}
		return []float64{0}
	}, leading},
}

// columnsOf returns the measures of a scenario.
func columnsOf(r Run) []column {
	switch {
	case r.Monitoring != nil:
		return monitorColumns
	case r.Diagnosis != nil:
		return diagnosisColumns
	}
	return columns
}

// answers sets what was blamed beside what was injected. Over seeds it does so only where they differ.
func answers(runs []Run, overSeeds bool) string {
	var out strings.Builder
	for _, r := range runs {
		if r.Diagnosis == nil || overSeeds && r.Blamed == r.Injected {
			continue
		}
		fmt.Fprintf(&out, "\nseed %d\ninjected: %s\nblamed:   %s\n", r.Seed, r.Injected, r.Blamed)
		fmt.Fprintln(&out, strings.Join(slices.Concat([]string{r.Sentence}, r.Evidence), "\n  - "))
	}
	return out.String()
}
