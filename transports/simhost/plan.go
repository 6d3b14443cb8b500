package simhost

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	_ "github.com/verbatim-rpc/verbatim/transports/rc" // for rdma.Protocols
	_ "github.com/verbatim-rpc/verbatim/transports/ud"
)

const (
	// MaxTimeout is the longest that a sender waits before it resends.
	MaxTimeout = rdma.MaxTimeout
	// MaxSpan is the most packets that a sender has in flight.
	MaxSpan = flow.MaxSpan
)

var soft = rdma.Kind{Soft: true}

// A Plan is a protocol, with a controller and a recovery scheme that can work on it.
type Plan struct {
	protocol string
	chosen   rdma.Plan
	// KeepsToOnePath says that the controller would use several paths, and the scheme forbids it.
	KeepsToOnePath bool
}

// NewPlan resolves a choice as a connection's set-up would, and tries it on path. The protocol
// is "rc" or "ud" for [Connect], and "switch" or "multicast" for [Replicate].
func NewPlan(protocol, controller string, params cc.Params, scheme string, path cc.Path) (*Plan, error) {
	var abilities rdma.Abilities
	switch protocol {
	case "rc", "ud":
		abilities = rdma.Protocols[protocol].Abilities(soft, soft)
	case "switch":
		abilities = feed.SwitchAbilities(true)
	case "multicast":
		abilities = feed.MulticastAbilities()
	default:
		return nil, fmt.Errorf("unknown protocol %q; choose from rc, ud, switch, multicast", protocol)
	}
	chosen, err := abilities.Plan(controller, params, scheme)
	if err != nil {
		return nil, err
	}
	tried, err := chosen.NewController(path)
	if err != nil {
		return nil, err
	}
	paths, _ := flow.Paths(tried)
	return &Plan{protocol: protocol, chosen: chosen, KeepsToOnePath: paths > 1 && !chosen.Scheme.Selective}, nil
}

// Params are those of the controller.
func (p *Plan) Params() cc.Params { return p.chosen.Params }
