package rdma

import (
	"cmp"
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Abilities are what a connection can offer to controllers and schemes.
type Abilities struct {
	Signals             cc.Signals
	Selective, Trimming bool
	// Multipath says that a sender can choose its UDP source port.
	Multipath bool
	// Controller and Recovery name the defaults.
	Controller, Recovery string
	// Setting names the transport and the devices, for errors.
	Setting string
}

// A Plan is a controller and a recovery scheme that can work on a connection.
type Plan struct {
	Algorithm cc.Algorithm
	Params    cc.Params
	Scheme    recovery.Scheme
	// onePath says why a flow cannot take several, if it cannot.
	onePath string
}

// Plan resolves a choice, or says why it cannot work. Empty names are defaults.
func (a Abilities) Plan(controller string, params cc.Params, scheme string) (plan Plan, err error) {
	controller, plan.Params = cmp.Or(controller, a.Controller), params
	if plan.Algorithm, err = cc.Lookup(controller); err != nil {
		return plan, err
	}
	scheme = cmp.Or(scheme, a.Recovery)
	if plan.Scheme, err = recovery.Lookup(scheme); err != nil {
		return plan, err
	}
	if !a.Multipath {
		plan.onePath = "a choice of UDP source ports, which " + a.Setting + " does not give; choose the soft device at both ends"
	} else if !plan.Scheme.Selective {
		plan.onePath = "a receiver that keeps packets which come out of order, and " + scheme + " discards them; choose rack, irn or dcp"
	}
	switch missing := plan.Algorithm.Needs &^ a.Signals; {
	case missing != 0:
		return plan, fmt.Errorf("the controller %s needs %v, which %s does not show; choose one that needs only %v",
			controller, missing, a.Setting, a.Signals)
	case params["reserve"] == "on" && a.Signals&cc.SignalGrants == 0:
		return plan, fmt.Errorf("reserve=on needs %v, which %s does not show; choose the transport ud, or the soft device at both ends",
			cc.SignalGrants, a.Setting)
	case plan.Scheme.Selective && !a.Selective:
		return plan, fmt.Errorf("the recovery scheme %s needs a receiver that keeps packets which come out of order, "+
			"and %s has none; choose gbn, or the transport ud", scheme, a.Setting)
	case plan.Scheme.Trimming && !a.Trimming:
		return plan, fmt.Errorf("the recovery scheme %s needs trimmed packets, which %s drops; choose rack, or the soft device at both ends",
			scheme, a.Setting)
	}
	return plan, nil
}

// To returns the plan for a peer at this address.
func (p Plan) To(peer verbs.Address) Plan {
	if peer.Translated {
		p.onePath = "UDP ports that reach the peer unchanged, and addresses are translated on the way; connect directly"
	}
	return p
}

// Telemetry reports whether data packets ask switches to record their state.
func (p Plan) Telemetry() bool { return p.Algorithm.Needs&cc.SignalTelemetry != 0 }

// NewController makes the controller of one flow.
func (p Plan) NewController(path cc.Path) (cc.Controller, error) {
	controller, err := p.Algorithm.New(path, p.Params)
	if err != nil {
		return nil, err
	}
	if n, required := flow.Paths(controller); required && p.onePath != "" {
		return nil, fmt.Errorf("the controller %s, on %d paths, needs %s, or ask for one path", p.Algorithm.Name, n, p.onePath)
	}
	return controller, nil
}

// Multipath reports whether the flow of this controller takes several paths.
func (p Plan) Multipath(controller cc.Controller) bool {
	n, _ := flow.Paths(controller)
	return n > 1 && p.onePath == ""
}

// Flow describes one flow of a soft RC queue pair, with a controller of its own.
func (p Plan) Flow(path cc.Path, softPeer bool) (verbs.Flow, error) {
	controller, err := p.NewController(path)
	return verbs.Flow{
		Controller: controller, Recovery: p.Scheme, Path: path, SoftPeer: softPeer,
		Echo: p.Algorithm.Needs&cc.SignalECN != 0, Telemetry: p.Telemetry(), Multipath: p.Multipath(controller),
	}, err
}
