package rdma

import (
	"cmp"
	"context"
	"errors"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Dial makes the dialling end of a connection, on the machine's device that s.Options name.
func Dial(ctx context.Context, p Protocol, s *transports.Setup) (transports.Link, error) {
	return transport{p, &machine}.Dial(ctx, s)
}

// Accept makes the accepting end.
func Accept(ctx context.Context, p Protocol, s *transports.Setup) (transports.Link, error) {
	return transport{p, &machine}.Accept(ctx, s)
}

// A transport is a protocol on a set of devices.
type transport struct {
	Protocol
	devices *Devices
}

func (t transport) Dial(ctx context.Context, s *transports.Setup) (transports.Link, error) {
	h, err := newHandshake(t.Protocol, s)
	if err != nil {
		return nil, err
	}
	return h.finish(t.devices.dial(ctx, h))
}

func (t transport) Accept(_ context.Context, s *transports.Setup) (transports.Link, error) {
	h, err := newHandshake(t.Protocol, s)
	if err != nil {
		return nil, errors.Join(s.Receive(&request{}), err)
	}
	return h.finish(t.devices.accept(h))
}

// Transport returns "rc" or "ud" on d, to use in place of the registered one. A nil d stands
// for the devices of that one.
func (d *Devices) Transport(name string) transports.Transport {
	p, ok := Protocols[name]
	if !ok {
		panic("rdma: the protocol " + name + " is not linked in")
	}
	return transport{p, cmp.Or(d, &machine)}
}

// Transports returns both on d.
func (d *Devices) Transports() []transports.Transport {
	return []transports.Transport{d.Transport("rc"), d.Transport("ud")}
}

// devicesOf returns the devices of the first of list that came from
// [Devices.Transport], or else the machine's.
func devicesOf(list []transports.Transport) *Devices {
	for _, t := range list {
		if own, ok := t.(transport); ok {
			return own.devices
		}
	}
	return &machine
}
