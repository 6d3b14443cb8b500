package rdma

import (
	"context"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Machine stands for the machine's own devices.
var Machine *Devices

// A transport is a protocol on devices other than the machine's.
type transport struct {
	Protocol
	devices *Devices
}

func (t transport) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	return t.devices.Dial(ctx, t.Protocol, s)
}

func (t transport) Accept(_ context.Context, s *transports.Setup) (transports.Link, error) {
	return t.devices.Accept(t.Protocol, s)
}

// Transport returns "rc" or "ud" on d, to use in place of the registered one.
func (d *Devices) Transport(name string) transports.Transport {
	p, ok := Protocols[name]
	if !ok {
		panic("rdma: the protocol " + name + " is not linked in")
	}
	return transport{p, d}
}

// Transports returns both on d.
func (d *Devices) Transports() []transports.Transport {
	return []transports.Transport{d.Transport("rc"), d.Transport("ud")}
}

// DevicesOf returns the devices of the first of list that came from
// [Devices.Transport], or else Machine.
func DevicesOf(list []transports.Transport) *Devices {
	for _, t := range list {
		if own, ok := t.(transport); ok {
			return own.devices
		}
	}
	return Machine
}
