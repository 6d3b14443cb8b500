package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/verbatim-rpc/verbatim/sim"
)

// implied are the settings that may follow from others.
var implied = []struct {
	name  string
	value func(*result) string
}{
	{"topology", func(r *result) string { return r.Topology }},
	{"recovery", func(r *result) string { return r.Recovery }},
	{"fabric", func(r *result) string { return r.Fabric }},
	{"queuing", func(r *result) string { return r.Queuing }},
	{"lanes", func(r *result) string { return strings.TrimPrefix(fmt.Sprint(r.Lanes), "0") }},
}

// Table writes what the runs have in common, and then a row for each, and their warnings.
// With overSeeds, a row has the means of the runs that differ only in their seeds.
func Table(out io.Writer, runs []Run, overSeeds bool) error {
	groups, title := groupBut(runs), heading(runs)
	if overSeeds {
		groups = groupBut(runs, "seed")
		title += fmt.Sprintf("; means of %d seeds, ± their standard deviation", len(groups[0].runs))
	}
	groups = withClasses(groups)

	rows := make([][]string, 1+len(groups))
	add := func(title string, cell func(group) string) {
		if slices.ContainsFunc(groups, func(g group) bool { return cell(g) != "" }) {
			rows[0] = append(rows[0], title)
			for i, g := range groups {
				rows[1+i] = append(rows[1+i], cmp.Or(cell(g), "-"))
			}
		}
	}
	for i, s := range groups[0].settings {
		add(s.Name, func(g group) string { return g.settings[i].Value })
	}
	for _, s := range implied {
		differs := func(r Run) bool { return r.Model == runs[0].Model && s.value(r.Result) != s.value(runs[0].Result) }
		if runs[0].Settings.index(s.name) < 0 && slices.ContainsFunc(runs, differs) {
			add(s.name, func(g group) string { return s.value(g.runs[0].Result) })
		}
	}
	for _, c := range columnsOf(runs[0]) {
		add(c.title, func(g group) string { return c.cell(g.runs) })
	}
	add("deadlocked", deadlocks)

	if _, err := fmt.Fprintln(out, title); err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t")+"\t")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(out, warnings(runs)+answers(runs, overSeeds))
	return err
}

func deadlocks(g group) string {
	switch stuck := len(slices.DeleteFunc(slices.Clone(g.runs), func(r Run) bool { return !r.Deadlocked })); stuck {
	case 0:
		return ""
	case len(g.runs):
		return "true"
	default:
		return fmt.Sprintf("%d of %d", stuck, len(g.runs))
	}
}

// withClasses follows each group by one for each of its classes, if any has some.
func withClasses(groups []group) (all []group) {
	if !slices.ContainsFunc(groups, func(g group) bool { return len(g.runs[0].Classes) > 0 }) {
		return groups
	}
	for _, g := range groups {
		labelled := func(class string) Settings { return append(slices.Clip(g.settings), Setting{"class", class}) }
		all = append(all, group{labelled("all"), g.runs})
		for i, class := range g.runs[0].Classes {
			part := group{settings: labelled(class.Controller)}
			for _, r := range g.runs {
				own := r.Classes[i]
				part.runs = append(part.runs, Run{Result: &sim.Result{Workload: r.Workload, Goodput: own.Goodput, Latencies: own.Latencies}})
			}
			all = append(all, part)
		}
	}
	return all
}

// warnings names the runs that each is about, unless it is about all.
func warnings(runs []Run) string {
	var texts []string
	about := map[string][]Run{}
	for _, r := range runs {
		for _, text := range r.Warnings {
			if about[text] == nil {
				texts = append(texts, text)
			}
			about[text] = append(about[text], r)
		}
	}
	var out strings.Builder
	for _, text := range texts {
		if len(about[text]) < len(runs) {
			text += " (" + describe(about[text], runs) + ")"
		}
		out.WriteString("warning: " + text + "\n")
	}
	return out.String()
}

// describe names some of the runs by the settings that they share, if no others do.
func describe(some, all []Run) string {
	shared := slices.Clone(some[0].Settings)
	var labels []string
	for _, r := range some {
		shared = slices.DeleteFunc(shared, func(s Setting) bool { return !slices.Contains(r.Settings, s) })
		labels = append(labels, r.Settings.label())
	}
	differs := func(r Run) bool {
		return slices.ContainsFunc(shared, func(s Setting) bool { return !slices.Contains(r.Settings, s) })
	}
	if len(slices.DeleteFunc(slices.Clone(all), differs)) == len(some) {
		return shared.label()
	}
	return strings.Join(labels, "; ")
}
