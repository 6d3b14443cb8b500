package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A class is the flows that have one controller.
type class struct {
	controller, recovery string
	plan                 *simhost.Plan
	// share is its weight in dealing flows out, and dealt how many it has had.
	share, dealt float64
}

// controllers lists those of the classes.
func (c *Config) controllers() (names []string) {
	for part := range strings.SplitSeq(c.Controller, "+") {
		name, _, _ := strings.Cut(part, ":")
		names = append(names, name)
	}
	return names
}

// classes resolves the controllers and their schemes as a connection's set-up would. rtt is
// that of the longest path.
func (c *Config) classes(s *Scenario, rtt time.Duration) (classes []*class, err error) {
	for part := range strings.SplitSeq(c.Controller, "+") {
		name, share, given := strings.Cut(part, ":")
		k := &class{controller: name, share: 1}
		if given {
			k.share, err = strconv.ParseFloat(share, 64)
			if err != nil || !(k.share > 0 && k.share <= 1e6) {
				return nil, fmt.Errorf("--cc %s: a class's share must be a number above 0, as in dcqcn:3+swift", c.Controller)
			}
		}
		if slices.ContainsFunc(classes, func(other *class) bool { return other.controller == name }) {
			return nil, fmt.Errorf("--cc %s names %s twice; give it a share, as in %[2]s:2", c.Controller, name)
		}
		if err := c.chooseRecovery(k, s, rtt); err != nil {
			return nil, err
		}
		classes = append(classes, k)
	}
	if len(classes) > 1 && (c.Scenario == "replicate" || c.Algorithm != "") {
		return nil, errors.New("this scenario has one class of flows; give --cc one controller, or a list with commas")
	}
	return classes, nil
}

// trimming are the controllers that learn of congestion from trimmed packets.
var trimming = []string{"ndp", "srp", "bfrp"}

// chooseRecovery takes the scenario's unless one was given, or the controller needs another.
func (c *Config) chooseRecovery(k *class, s *Scenario, rtt time.Duration) error {
	k.recovery = cmp.Or(c.Recovery, s.Defaults().Recovery)
	if c.Recovery != "" || c.protocol() != c.Transport {
		return c.plan(k, rtt)
	}
	if slices.Contains(trimming, k.controller) || routings[c.Routing].reorders {
		k.recovery = "dcp"
	}
	if err := c.plan(k, rtt); err != nil || !k.plan.KeepsToOnePath {
		return err
	}
	k.recovery = "irn"
	return c.plan(k, rtt)
}

func (c *Config) protocol() string {
	if c.Scenario == "replicate" && c.Mode != "fanout" {
		return c.Mode
	}
	return c.Transport
}

func (c *Config) plan(k *class, rtt time.Duration) (err error) {
	params := cc.Params{}
	if c.Tuning == "fabric" {
		for setting := range strings.FieldsSeq(c.tuning(k, rtt)) {
			name, value, _ := strings.Cut(setting, "=")
			params[name] = value
		}
	}
	for key, value := range c.Params {
		controller, name, scoped := strings.Cut(key, ".")
		if _, overridden := c.Params[k.controller+"."+key]; !scoped && !overridden {
			params[key] = value
		} else if scoped && controller == k.controller {
			params[name] = value
		}
	}
	k.plan, err = simhost.NewPlan(c.protocol(), k.controller, params, k.recovery, cc.Path{MTU: cc.Bytes(c.MTU), RTT: rtt, MaxWindow: c.Window})
	return err
}

// deal returns the class that is furthest behind its share, and counts a flow for it.
func deal(classes []*class) int {
	next := 0
	for i, k := range classes {
		if (k.dealt+0.5)/k.share < (classes[next].dealt+0.5)/classes[next].share {
			next = i
		}
	}
	classes[next].dealt++
	return next
}
