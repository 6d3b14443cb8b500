// Package report shows the simulator's results, as tables and plots.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim"
)

// A Setting is a flag and its value.
type Setting struct{ Name, Value string }

// A Run is a result, and the settings that tell it from those beside it.
type Run struct {
	*sim.Result
	Settings Settings `json:"settings,omitempty"`
}

// Settings are an object in JSON.
type Settings []Setting

// MarshalJSON implements json.Marshaler.
func (s Settings) MarshalJSON() ([]byte, error) {
	object := map[string]string{}
	for _, setting := range s {
		object[setting.Name] = setting.Value
	}
	return json.Marshal(object)
}

func (r Run) label() string {
	var words []string
	for _, s := range r.Settings {
		words = append(words, s.Name+" "+s.Value)
	}
	return strings.Join(words, ", ")
}

// A column's cell is empty where it does not apply.
type column struct {
	title string
	cell  func(*sim.Result) string
}

var columns = []column{
	{"goodput Gb/s", func(r *sim.Result) string { return fmt.Sprintf("%.2f", r.Goodput) }},
	{"victim Gb/s", func(r *sim.Result) string { return optional("%.2f", r.Victim) }},
	{"utilisation", func(r *sim.Result) string { return optional("%.3f", r.Utilisation) }},
	{"jain", func(r *sim.Result) string { return optional("%.3f", r.Jain) }},
	{"queue KB", func(r *sim.Result) string { return kilobytes(r.QueueMean) }},
	{"p99 KB", func(r *sim.Result) string { return kilobytes(r.QueueP99) }},
	{"slowdown", func(r *sim.Result) string { return unlessZero("%.2f", r.SlowdownMean) }},
	{"p99", func(r *sim.Result) string { return unlessZero("%.2f", r.SlowdownP99) }},
	{"small µs", func(r *sim.Result) string { return unlessZero("%.1f", r.SmallMean) }},
	{"p99 µs", func(r *sim.Result) string { return unlessZero("%.1f", r.SmallP99) }},
	{"pauses", func(r *sim.Result) string { return fmt.Sprint(r.Pauses) }},
	{"drops", func(r *sim.Result) string { return fmt.Sprint(r.Drops) }},
	{"trims", func(r *sim.Result) string { return unlessZero("%d", r.Trims) }},
	{"resent", func(r *sim.Result) string { return fmt.Sprint(r.Resent) }},
	{"needlessly", func(r *sim.Result) string { return unlessZero("%d", r.Needless) }},
	{"timeouts", func(r *sim.Result) string { return unlessZero("%d", r.Timeouts) }},
	{"unfinished", func(r *sim.Result) string { return unlessZero("%d", r.Unfinished) }},
	{"deadlocked", func(r *sim.Result) string { return unlessZero("%v", r.Deadlocked) }},
}

func kilobytes(n cc.Bytes) string { return fmt.Sprintf("%.1f", float64(n)/1000) }

func optional(format string, value *float64) string {
	if value == nil {
		return ""
	}
	return fmt.Sprintf(format, *value)
}

func unlessZero[T comparable](format string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf(format, value)
}

// Table writes what the runs have in common, and then a row for each, and their warnings.
func Table(out io.Writer, runs []Run) error {
	rows := make([][]string, 1+len(runs))
	for i, s := range runs[0].Settings {
		rows[0] = append(rows[0], s.Name)
		for j, r := range runs {
			rows[1+j] = append(rows[1+j], r.Settings[i].Value)
		}
	}
	for _, c := range columns {
		if !slices.ContainsFunc(runs, func(r Run) bool { return c.cell(r.Result) != "" }) {
			continue
		}
		rows[0] = append(rows[0], c.title)
		for j, r := range runs {
			cell := c.cell(r.Result)
			if cell == "" {
				cell = "-"
			}
			rows[1+j] = append(rows[1+j], cell)
		}
	}
	if _, err := fmt.Fprintln(out, heading(runs)); err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t")+"\t")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(out, warnings(runs))
	return err
}

// warnings names the runs that each is about, unless it is about all.
func warnings(runs []Run) string {
	var texts []string
	about := map[string][]string{}
	for _, r := range runs {
		for _, text := range r.Warnings {
			if about[text] == nil {
				texts = append(texts, text)
			}
			about[text] = append(about[text], r.label())
		}
	}
	var out strings.Builder
	for _, text := range texts {
		if labels := about[text]; len(labels) < len(runs) {
			text += " (" + strings.Join(labels, "; ") + ")"
		}
		out.WriteString("warning: " + text + "\n")
	}
	return out.String()
}

// heading names what all the runs share.
func heading(runs []Run) string {
	facts := func(r Run) []string {
		facts := []string{
			"cc " + r.Controller, "recovery " + r.Recovery, "fabric " + r.Fabric, r.Transport,
			fmt.Sprintf("%s of %d hosts", r.Topology, r.Hosts), fmt.Sprintf("%g ms", r.Duration),
		}
		if r.Workload != "" {
			facts = append(facts, fmt.Sprintf("%s (mean %.0f B)", r.Workload, r.MeanSize))
		}
		if r.SizeUnit != 0 {
			facts = append(facts, fmt.Sprintf("sizes read in units of %d B", r.SizeUnit))
		}
		return facts
	}
	shared := facts(runs[0])
	for _, r := range runs[1:] {
		own := facts(r)
		shared = slices.DeleteFunc(shared, func(fact string) bool { return !slices.Contains(own, fact) })
	}
	return runs[0].Scenario + ": " + strings.Join(shared, ", ")
}
