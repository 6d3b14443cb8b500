package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/verbatim-rpc/verbatim/sim"
)

// A Check is a verdict, and the settings that tell it from those beside it.
type Check struct {
	*sim.Verdict
	Settings Settings `json:"settings,omitempty"`
}

// Checks writes a row for each, and then their cycles.
func Checks(out io.Writer, checks []Check) error {
	titles := strings.Fields("topology hosts switches diameter routing queuing lanes channels dependencies deadlock_free")
	untitled := func(c Check) Settings {
		return slices.DeleteFunc(slices.Clone(c.Settings), func(s Setting) bool { return slices.Contains(titles, s.Name) })
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, s := range untitled(checks[0]) {
		fmt.Fprint(table, s.Name+"\t")
	}
	fmt.Fprintln(table, strings.Join(titles, "\t")+"\t")
	var cycles strings.Builder
	for _, c := range checks {
		for _, s := range untitled(c) {
			fmt.Fprint(table, s.Value+"\t")
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\t%s\t%d\t%d\t%d\t%t\t\n",
			c.Topology, c.Hosts, c.Switches, c.Diameter, c.Routing, c.Queuing, c.Lanes, c.Channels, c.Dependencies, c.DeadlockFree)
		cycles.WriteString(c.cycle())
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(out, cycles.String())
	return err
}

func (c Check) cycle() string {
	if c.DeadlockFree {
		return ""
	}
	text := "a cycle, in which each channel waits for the next"
	if len(c.Settings) > 0 {
		text += " (" + c.Settings.label() + ")"
	}
	lines := []string{text + ":"}
	for _, channel := range c.Cycle {
		lines = append(lines, fmt.Sprintf("  switch %d to %d, lane %d", channel.From, channel.To, channel.Lane))
	}
	return strings.Join(lines, "\n") + "\n"
}
