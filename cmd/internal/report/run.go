// Package report shows the simulator's results, as tables, plots and CSV.
package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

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

func (s Settings) label() string {
	var words []string
	for _, setting := range s {
		words = append(words, setting.Name+" "+setting.Value)
	}
	return strings.Join(words, ", ")
}

func (s Settings) index(name string) int {
	return slices.IndexFunc(s, func(setting Setting) bool { return setting.Name == name })
}

// A group is the runs that differ only in some settings, which it leaves out of its own.
type group struct {
	settings Settings
	runs     []Run
}

func groupBut(runs []Run, names ...string) (groups []group) {
	for _, r := range runs {
		rest := slices.DeleteFunc(slices.Clone(r.Settings), func(s Setting) bool { return slices.Contains(names, s.Name) })
		i := slices.IndexFunc(groups, func(g group) bool { return slices.Equal(g.settings, rest) })
		if i < 0 || len(names) == 0 {
			i, groups = len(groups), append(groups, group{settings: rest})
		}
		groups[i].runs = append(groups[i].runs, r)
	}
	return groups
}

// heading names what all the runs share.
func heading(runs []Run) string {
	shared := facts(runs[0])
	for _, r := range runs[1:] {
		own := facts(r)
		shared = slices.DeleteFunc(shared, func(fact string) bool { return !slices.Contains(own, fact) })
	}
	return runs[0].Scenario + ": " + strings.Join(shared, ", ")
}

func facts(r Run) []string {
	facts := []string{"cc " + r.Controller, "recovery " + r.Recovery, "fabric " + r.Fabric, r.Transport}
	if r.Model == "flow" {
		facts = []string{"flow model (an approximation)"}
	} else if r.Pattern != "" {
		facts = []string{r.Pattern + " traffic", fmt.Sprint("load ", r.OfferedLoad), "fabric " + r.Fabric}
	}
	if r.Lanes > 0 {
		facts = append(facts, "routing "+r.Routing, "queuing "+r.Queuing, fmt.Sprint("lanes ", r.Lanes))
	}
	facts = append(facts, fmt.Sprintf("%s of %d hosts", r.Topology, r.Hosts))
	switch {
	case r.Algorithm != "":
		facts = append(facts, r.Algorithm, fmt.Sprintf("%d ranks", r.Ranks), fmt.Sprintf("%d B", r.Size))
	case r.Time == 0:
		facts = append(facts, fmt.Sprintf("%g ms", r.Duration))
	}
	if r.Operations > 1 {
		facts = append(facts, fmt.Sprintf("%d times in %.6g ms", r.Operations, r.Duration))
	}
	if r.Workload != "" {
		facts = append(facts, fmt.Sprintf("%s (mean %.0f B)", r.Workload, r.MeanSize))
	}
	if r.SizeUnit != 0 {
		facts = append(facts, fmt.Sprintf("sizes read in units of %d B", r.SizeUnit))
	}
	return facts
}
