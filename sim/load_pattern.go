package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// patterns give each host of the scenario load its target.
var patterns = map[string]func(*world) []target{
	"uniform": func(w *world) []target {
		return slices.Repeat([]target{{count: len(w.net.Hosts())}}, len(w.net.Hosts()))
	},
	"adversarial": func(w *world) []target { return targetsFrom(w.net.Adversary()) },
	"transpose":   func(w *world) []target { return targetsFrom(w.net.Transposed(), 1) },
	"shift":       (*world).shifted,
	"hotspot":     (*world).hotspot,
}

// A target is count hosts from first on. A packet goes to any of them but its sender.
type target struct {
	first fabric.Address
	count int
	// hot says that it is a hotspot.
	hot bool
}

func (t target) draw(from fabric.Address, random *rand.Rand) fabric.Address {
	for {
		if to := t.first + fabric.Address(random.IntN(t.count)); to != from {
			return to
		}
	}
}

// targets leaves a count of 0 to the hosts that could send only to themselves.
func (w *world) targets() ([]target, error) {
	c, hosts := w.cfg, len(w.net.Hosts())
	if c.Pattern == "hotspot" && hosts < 4 {
		return nil, errors.New("--traffic hotspot needs 4 hosts, for itself, a sender and two victims; raise --hosts")
	}
	targets := patterns[c.Pattern](w)
	for i, t := range targets {
		if t.count == 1 && int(t.first) == i {
			targets[i].count = 0
		}
	}
	if !slices.ContainsFunc(targets, func(t target) bool { return t.count > 0 }) {
		return nil, fmt.Errorf("--traffic %s has each of these %d hosts send to itself; choose other --hosts or --traffic", c.Pattern, hosts)
	}
	return targets, nil
}

func targetsFrom(first []fabric.Address, count int) (targets []target) {
	for _, address := range first {
		targets = append(targets, target{first: address, count: count})
	}
	return targets
}

func (w *world) shifted() (targets []target) {
	hosts := len(w.net.Hosts())
	for from := range hosts {
		targets = append(targets, target{first: fabric.Address((from + cmp.Or(w.cfg.Shift, hosts/2)) % hosts), count: 1})
	}
	return targets
}

// hotspot has a random share of the hosts send to the last. The others are victims, and send to all but that.
func (w *world) hotspot() []target {
	others := int(w.last())
	targets := slices.Repeat([]target{{count: others}}, others+1)
	hot := min(int(math.Round(w.cfg.HotShare*float64(len(targets)))), others)
	for _, from := range w.random.Perm(others)[:hot] {
		targets[from] = target{first: w.last(), count: 1, hot: true}
	}
	return targets
}
