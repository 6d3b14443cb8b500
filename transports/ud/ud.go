// Package ud carries connections over unreliable datagrams, after eRPC: all the
// sessions on a device share one queue pair, and reliability and congestion
// control run in software, on any device.
//
// Unlike eRPC's, a session is symmetric, so that it can stream. Each direction
// numbers its packets and acknowledges the other's in their headers; a request
// and its reply are therefore two packets.
package ud

import (
	"context"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

// Transport is the transport "ud".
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

func (protocol) Name() string { return "ud" }

func (protocol) Abilities(a, b rdma.Kind) rdma.Abilities {
	abilities := rdma.Abilities{
		Signals:   cc.SignalRTT | cc.SignalLoss | cc.SignalCNP | cc.SignalECN | cc.SignalGrants,
		Selective: true, Controller: cc.Default, Recovery: "rack", Setting: "ud on an RDMA device",
	}
	switch {
	case a.Soft && b.Soft:
		abilities.Signals |= cc.SignalTelemetry
		abilities.Trimming, abilities.Multipath, abilities.Setting = true, true, "ud on the soft device"
	case a.InfiniBand || b.InfiniBand:
		abilities.Signals, abilities.Setting = cc.SignalRTT|cc.SignalLoss|cc.SignalGrants, "ud on InfiniBand"
		abilities.Controller = "swift" // the fabric neither drops nor marks, and carries no TCP
	}
	return abilities
}

// NewLink makes a session, and the device's endpoint if this is its first.
func (protocol) NewLink(adapter *rdma.Adapter, _ time.Duration, do func(func())) (rdma.Link, error) {
	e, err := rdma.Share(adapter, func() (*endpoint, error) { return newEndpoint(adapter, do) })
	if err != nil {
		return nil, err
	}
	s := &session{endpoint: e}
	s.timer.Task = s
	return s, nil
}
