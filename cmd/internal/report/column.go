package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/verbatim-rpc/verbatim/sim"
)

// A column is one measure. It has a value for each tenant or priority, or just one, or none
// where it does not apply.
type column struct {
	title, format string
	values        func(*sim.Result) []float64
	// leading ones show how they vary from seed to seed, and are plotted against a setting.
	leading bool
}

type result = sim.Result

var columns = []column{
	{"time µs", "%.1f", func(r *result) []float64 { return unlessZero(r.Time) }, false},
	{"bus Gb/s", "%.2f", func(r *result) []float64 { return unlessZero(r.Bus) }, true},
	{"goodput Gb/s", "%.2f", func(r *result) []float64 { return onlyIf(r.Algorithm == "" && r.Pattern == "", r.Goodput) }, true},
	{"accepted load", "%.3f", func(r *result) []float64 { return optional(r.AcceptedLoad) }, true},
	{"latency µs", "%.2f", func(r *result) []float64 { return unlessZero(r.LatencyMean) }, true},
	{"p99 µs", "%.2f", func(r *result) []float64 { return unlessZero(r.LatencyP99) }, false},
	{"victims' load", "%.3f", func(r *result) []float64 { return optional(r.VictimLoad) }, true},
	{"victims' µs", "%.2f", func(r *result) []float64 { return unlessZero(r.VictimLatencyMean) }, false},
	{"class shares", "%.3f", func(r *result) []float64 { return r.ClassShares }, false},
	{"tenant Gb/s", "%.2f", func(r *result) []float64 { return r.Tenants }, false},
	{"priority Gb/s", "%.1f", func(r *result) []float64 { return r.Priorities }, false},
	{"victim Gb/s", "%.2f", func(r *result) []float64 { return optional(r.Victim) }, true},
	{"utilisation", "%.3f", func(r *result) []float64 { return optional(r.Utilisation) }, false},
	{"jain", "%.3f", func(r *result) []float64 { return optional(r.Jain) }, false},
	{"queue KB", "%.1f", func(r *result) []float64 { return ofPackets(r, float64(r.QueueMean)/1e3) }, false},
	{"p99 KB", "%.1f", func(r *result) []float64 { return ofPackets(r, float64(r.QueueP99)/1e3) }, false},
	{"peak buffer MB", "%.1f", func(r *result) []float64 { return unlessZero(float64(r.PeakBuffer) / 1e6) }, false},
	{"flow µs", "%.1f", func(r *result) []float64 { return onlyIf(r.Mean > 0 && r.Workload == "", r.Mean) }, false},
	{"slowdown", "%.2f", func(r *result) []float64 { return unlessZero(r.SlowdownMean) }, true},
	{"p99", "%.2f", func(r *result) []float64 { return unlessZero(r.SlowdownP99) }, false},
	{"small µs", "%.1f", func(r *result) []float64 { return unlessZero(r.SmallMean) }, true},
	{"p99 µs", "%.1f", func(r *result) []float64 { return unlessZero(r.SmallP99) }, false},
	{"pauses", "%.0f", func(r *result) []float64 { return onlyIf(r.Model == "packet" && r.Lanes == 0, r.Pauses) }, false},
	{"drops", "%.0f", func(r *result) []float64 { return ofPackets(r, r.Drops) }, false},
	{"control drops", "%.0f", func(r *result) []float64 { return unlessZero(r.ControlDrops) }, false},
	{"trims", "%.0f", func(r *result) []float64 { return unlessZero(r.Trims) }, false},
	{"resent", "%.0f", func(r *result) []float64 { return onlyIf(r.Transport != "", r.Resent) }, false},
	{"needlessly", "%.0f", func(r *result) []float64 { return unlessZero(r.Needless) }, false},
	{"timeouts", "%.0f", func(r *result) []float64 { return unlessZero(r.Timeouts) }, false},
	{"unfinished", "%.0f", func(r *result) []float64 { return unlessZero(r.Unfinished) }, false},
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

// mean returns the means over some runs, and the standard deviation of the first value. A run that has none counts as 0.
func (c column) mean(runs []Run) (means []float64, deviation float64) {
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
	if c.leading && len(means) > 0 && len(runs) > 1 {
		texts[0] += " ±" + fmt.Sprintf(c.format, deviation)
	}
	return strings.Join(texts, ":")
}
