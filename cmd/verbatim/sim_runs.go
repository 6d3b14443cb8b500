package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/verbatim-rpc/verbatim/cmd/internal/report"
	"github.com/verbatim-rpc/verbatim/internal/spelling"
	"github.com/verbatim-rpc/verbatim/sim"
)

const maxSimRuns = 1000

// A simRun is one combination of the settings' values.
type simRun struct {
	sim.Config
	varied []report.Setting
}

// combinations checks them all, so that a mistake shows before the first has run.
func (f *simFlags) combinations() ([]simRun, error) {
	base := f.scenario.Defaults()
	// Unless they are given, these follow the controller and the algorithm.
	base.Recovery, base.Fabric, base.Topology = "", "", ""
	base.AllowDeadlock = f.allowDeadlock
	base.Params = map[string]string{}
	for key, value := range f.params {
		if controller, name, scoped := strings.Cut(key, "."); scoped {
			key = spelling.Name(controller, sim.Choices("cc")...) + "." + name
		}
		base.Params[key] = value
	}
	if err := f.listSeeds(); err != nil {
		return nil, err
	}
	runs := []simRun{{Config: base}}
	for _, s := range f.settings {
		switch {
		case len(s.values) == 0:
			continue
		case !f.scenario.Uses(s.name):
			return nil, fmt.Errorf("--%s means nothing in the scenario %s; see verbatim sim %[2]s --help", s.name, f.scenario.Name)
		case len(runs)*len(s.values) > maxSimRuns:
			return nil, fmt.Errorf("the lists make over %d runs; shorten them", maxSimRuns)
		}
		var product []simRun
		for _, before := range runs {
			for _, value := range s.values {
				run := before
				if err := s.set(&run.Config, value); err != nil {
					return nil, fmt.Errorf("--%s %s: %w", s.name, value, err)
				}
				if len(s.values) > 1 {
					run.varied = append(slices.Clip(run.varied), report.Setting{Name: s.name, Value: s.get(&run.Config)})
				}
				product = append(product, run)
			}
		}
		runs = product
	}
	return runs, f.check(runs)
}

func (f *simFlags) listSeeds() error {
	seed := f.settings[slices.IndexFunc(f.settings, func(s *simSetting) bool { return s.name == "seed" })]
	switch {
	case f.seeds < 0 || f.seeds > maxSimRuns:
		return fmt.Errorf("--seeds must be from 1 to %d, not %d", maxSimRuns, f.seeds)
	case f.seeds > 0 && len(seed.values) > 0:
		return errors.New("--seeds runs the seeds from 1 on; drop it, or --seed")
	}
	for i := range f.seeds {
		seed.values = append(seed.values, strconv.Itoa(i+1))
	}
	return nil
}

func (f *simFlags) check(runs []simRun) error {
	for key := range runs[0].Params {
		controller, _, scoped := strings.Cut(key, ".")
		names := func(r simRun) bool {
			return slices.Contains(strings.FieldsFunc(r.Controller, partsClasses), controller)
		}
		if scoped && !slices.ContainsFunc(runs, names) {
			return fmt.Errorf("--param %s is for the controller %s, which --cc does not name", key, controller)
		}
	}
	for _, run := range runs {
		if err := run.Check(); err != nil {
			return err
		}
	}
	for _, s := range f.settings {
		if s.name == "workload" && len(s.values) == 0 && f.files.layout != (sim.Layout{}) {
			return errors.New("--workload-form and --workload-unit mean nothing without --workload")
		}
		if len(s.values) > 0 && !slices.ContainsFunc(runs, func(r simRun) bool { return r.Lacks(s.name) == "" }) {
			return fmt.Errorf("--%s means nothing without %s", s.name, runs[0].Lacks(s.name))
		}
	}
	return nil
}

func partsClasses(r rune) bool { return r == '+' || r == ':' }
