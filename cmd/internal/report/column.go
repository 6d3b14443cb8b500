package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/sim"
)

// A column is one measure. It has a value for each tenant or priority, or just one, or none
// where it does not apply.
type column struct {
	title, format string
	values        func(*sim.Result) []float64
	kind          kind
}

type kind int

const (
	plain kind = iota
	// A leading measure shows how it varies from seed to seed, and is plotted against a setting.
	leading
	// A count is left out when it is 0.
	count
)

type result = sim.Result

var columns = []column{
	{"time µs", "%.1f", func(r *result) []float64 { return unlessZero(r.Time) }, plain},
	{"bus Gb/s", "%.2f", func(r *result) []float64 { return onlyIf(r.Algorithm != "", r.Bus) }, leading},
	{"goodput Gb/s", "%.2f", func(r *result) []float64 { return onlyIf(r.Algorithm == "" && r.Pattern == "", r.Goodput) }, leading},
	{"accepted load", "%.3f", func(r *result) []float64 { return optional(r.AcceptedLoad) }, leading},
	{"latency µs", "%.2f", func(r *result) []float64 { return unlessZero(r.LatencyMean) }, leading},
	{"p99 µs", "%.2f", func(r *result) []float64 { return unlessZero(r.LatencyP99) }, plain},
	{"victims' load", "%.3f", func(r *result) []float64 { return optional(r.VictimLoad) }, leading},
	{"victims' µs", "%.2f", func(r *result) []float64 { return unlessZero(r.VictimLatencyMean) }, plain},
	{"class shares", "%.3f", func(r *result) []float64 { return r.ClassShares }, plain},
	{"tenant Gb/s", "%.2f", func(r *result) []float64 { return r.Tenants }, plain},
	{"priority Gb/s", "%.1f", func(r *result) []float64 { return r.Priorities }, plain},
	{"victim Gb/s", "%.2f", func(r *result) []float64 { return optional(r.Victim) }, leading},
	{"utilisation", "%.3f", func(r *result) []float64 { return optional(r.Utilisation) }, plain},
	{"jain", "%.3f", func(r *result) []float64 { return optional(r.Jain) }, plain},
	{"queue KB", "%.1f", func(r *result) []float64 { return ofPackets(r, float64(r.QueueMean)/1e3) }, plain},
	{"p99 KB", "%.1f", func(r *result) []float64 { return ofPackets(r, float64(r.QueueP99)/1e3) }, plain},
	{"peak buffer MB", "%.1f", func(r *result) []float64 { return unlessZero(float64(r.PeakBuffer) / 1e6) }, plain},
	{"flow µs", "%.1f", func(r *result) []float64 { return onlyIf(r.Mean > 0 && r.Workload == "", r.Mean) }, plain},
	{"slowdown", "%.2f", func(r *result) []float64 { return unlessZero(r.SlowdownMean) }, leading},
	{"p99", "%.2f", func(r *result) []float64 { return unlessZero(r.SlowdownP99) }, plain},
	{"small µs", "%.1f", func(r *result) []float64 { return unlessZero(r.SmallMean) }, leading},
	{"p99 µs", "%.1f", func(r *result) []float64 { return unlessZero(r.SmallP99) }, plain},
	{"pauses", "%.0f", func(r *result) []float64 { return onlyIf(r.Model == "packet" && r.Lanes == 0, r.Pauses) }, plain},
	{"drops", "%.0f", func(r *result) []float64 { return ofPackets(r, r.Drops) }, plain},
	{"control drops", "%.0f", func(r *result) []float64 { return unlessZero(r.ControlDrops) }, count},
	{"trims", "%.0f", func(r *result) []float64 { return unlessZero(r.Trims) }, count},
	{"resent", "%.0f", func(r *result) []float64 { return onlyIf(r.Transport != "", r.Resent) }, plain},
	{"needlessly", "%.0f", func(r *result) []float64 { return unlessZero(r.Needless) }, count},
	{"timeouts", "%.0f", func(r *result) []float64 { return unlessZero(r.Timeouts) }, count},
	{"unfinished", "%.0f", func(r *result) []float64 { return unlessZero(r.Unfinished) }, count},
}

type number interface{ ~int | ~uint64 | ~float64 }

func onlyIf[T number](applies bool, value T) []float64 {
	if !applies {
		return nil
	}
	return []float64{float64(value)}
}

func unlessZero[T number](value T) []float64           { return onlyIf(value != 0, value) }
func ofPackets[T number](r *result, value T) []float64 { return onlyIf(r.Model == "packet", value) }

func optional(value *float64) []float64 {
	if value == nil {
		return nil
	}
	return []float64{*value}
}

// mean returns the means over the runs that have the measure, and the standard deviation of the first value.
func (c column) mean(runs []Run) (means []float64, deviation float64) {
	if c.kind != count {
		runs = slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return len(c.values(r.Result)) == 0 })
	}
	var squares float64
	n := float64(len(runs))
	for _, r := range runs {
		for i, value := range c.values(r.Result) {
			if i == len(means) {
				means = append(means, 0)
			}
			means[i] += value / n
			if i == 0 {
				squares += value * value
			}
		}
	}
	if len(means) > 0 && n > 1 {
		deviation = math.Sqrt(max(squares-n*means[0]*means[0], 0) / (n - 1))
	}
	return means, deviation
}

func (c column) cell(runs []Run) string {
	means, deviation := c.mean(runs)
	var texts []string
	for _, mean := range means {
		texts = append(texts, fmt.Sprintf(c.format, mean))
	}
	if c.kind == leading && len(means) > 0 && len(runs) > 1 {
		texts[0] += " ±" + fmt.Sprintf(c.format, deviation)
	}
	return strings.Join(texts, ":")
}
