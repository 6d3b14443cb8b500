// Package rc carries connections over reliable-connection queue pairs, on an RDMA
// NIC, on kernel rxe or on the soft device.
//
// Each end has two. On one, records go into receives that hardware posts in advance
// for all its links, under credits. On the other, the chunks of large messages go from the sender's memory
// into receives that are posted onto their final place.
package rc

import (
	"context"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

// Transport is the transport "rc".
type Transport struct{}

// Name implements [transports.Transport].
func (Transport) Name() string { return protocol{}.Name() }

// Dial implements [transports.Transport].
func (Transport) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	return rdma.Dial(ctx, protocol{}, s)
}

// Accept implements [transports.Transport].
func (Transport) Accept(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	return rdma.Accept(ctx, protocol{}, s)
}

type protocol struct{}

func init() { rdma.Protocols[protocol{}.Name()] = protocol{} }

func (protocol) Name() string { return "rc" }

func (protocol) Abilities(a, b rdma.Kind) rdma.Abilities {
	abilities := rdma.Abilities{Controller: cc.Default, Recovery: recovery.GoBackN.Name}
	switch {
	case a.Soft && b.Soft:
		abilities.Signals = cc.SignalRTT | cc.SignalLoss | cc.SignalCNP | cc.SignalECN | cc.SignalTelemetry | cc.SignalGrants
		abilities.Selective, abilities.Trimming, abilities.Multipath = true, true, true
		abilities.Recovery, abilities.Setting = "rack", "rc on the soft device"
	case a.Soft || b.Soft:
		abilities.Signals = cc.SignalRTT | cc.SignalLoss | cc.SignalCNP
		abilities.Setting = "rc between the soft device and an RDMA device"
	default:
		abilities.Signals = cc.SignalRTT
		abilities.Controller = "none" // the NIC has its own
		abilities.Setting = "rc on an RDMA device"
	}
	return abilities
}
