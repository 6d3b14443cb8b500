package sim

import (
	"context"
	"errors"
	"fmt"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A Verdict says whether a fabric's routes can deadlock.
type Verdict struct {
	Topology string `json:"topology"`
	Hosts    int    `json:"hosts"`
	Switches int    `json:"switches"`
	// Diameter is the most links between switches on a minimal route.
	Diameter int    `json:"diameter"`
	Routing  string `json:"routing"`
	Queuing  string `json:"queuing"`
	Lanes    int    `json:"lanes"`
	// Channels counts those of one service class that routes use. Dependencies counts the pairs that they use in succession.
	Channels     int  `json:"channels"`
	Dependencies int  `json:"dependencies"`
	DeadlockFree bool `json:"deadlock_free"`
	// Each channel of the Cycle waits for the next, and the last for the first.
	Cycle []Channel `json:"cycle,omitempty"`
}

// A Channel is a lane of a link between two switches, which count from 0.
type Channel = fabric.Channel

// CheckDeadlock looks for a cycle in the graph of channel dependencies of cfg's fabric. It
// takes too few lanes as AllowDeadlock does.
func CheckDeadlock(ctx context.Context, cfg Config) (*Verdict, error) {
	cfg.AllowDeadlock = true
	w, err := newWorld(cfg)
	if err != nil {
		return nil, err
	}
	c := w.cfg
	if !c.blocks() {
		return nil, fmt.Errorf("whole lanes never wait for each other on --fabric %s, so there is nothing to check; choose credit or pfc", c.Fabric)
	}
	graph, err := w.net.Dependencies(ctx)
	if errors.Is(err, fabric.ErrTooManyRoutes) {
		return nil, fmt.Errorf("a %s of %d hosts has too many routes to follow; check one with fewer --hosts", c.Topology, len(w.net.Hosts()))
	} else if err != nil {
		return nil, err
	}
	v := &Verdict{
		Topology: c.Topology, Hosts: len(w.net.Hosts()), Switches: w.net.Switches(), Diameter: w.net.Diameter(),
		Routing: c.Routing, Queuing: "single", Lanes: 1, Cycle: graph.Cycle(),
	}
	if c.hasLanes() {
		lanes := c.lanes()
		v.Queuing, v.Lanes = c.queuing(), lanes.Count()
	}
	v.Channels, v.Dependencies = graph.Count()
	v.DeadlockFree = v.Cycle == nil
	return v, nil
}
