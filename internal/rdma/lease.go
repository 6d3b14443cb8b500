package rdma

import (
	"cmp"
	crand "crypto/rand"
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/internal/driver"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A Lease is a share of a device, for queue pairs that are no connection's.
type Lease struct {
	Hub    *Hub
	Driver *driver.Driver
	// Release must be called once, when they have been closed. It may block.
	Release func()
}

// A Need says which device to lease.
type Need struct {
	// Options name the device, which is the soft one if they do not.
	Options transports.Options
	Path    tcpinfo.Path
	// Accepting picks the soft device of accepted connections.
	Accepting bool
	// FromHardware says that a soft device must be where hardware can reach it.
	FromHardware bool
	// Group, if valid, is a multicast group that a soft device is to hear. Such a
	// device is not shared, and hears nothing else.
	Group netip.AddrPort
}

// Lease opens a device, or shares one that is open.
func (d *Devices) Lease(n Need) (Lease, error) {
	d = cmp.Or(d, &machine)
	at := softPlace(n.Path, !n.FromHardware)
	switch name := n.Options.Device; {
	case name != "" && name != softroce.Name:
		var err error
		if at, err = d.findHardware(n.Options, n.Path); err != nil {
			return Lease{}, err
		}
	case n.Group.IsValid():
		return d.leaseGroup(n)
	}
	l, err := d.acquire(at, n.Accepting)
	return Lease{l.hub, l.driver, l.release}, err
}

func (d *Devices) leaseGroup(n Need) (Lease, error) {
	wire, err := softroce.ListenGroup(n.Path.Local, n.Group)
	if err != nil {
		return Lease{}, err
	}
	if d.Wire != nil {
		wire = d.Wire(wire)
	}
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // it never fails
	hub := NewHub(softroce.New(wire, rand.NewChaCha8(seed)), math.MaxInt64)
	drv, err := driver.New(hub)
	if err != nil {
		return Lease{}, errors.Join(err, hub.Close())
	}
	return Lease{hub, drv, func() { _ = drv.Close() }}, nil // nobody is left to tell
}

// MTUOf returns the largest RoCE MTU that a path carries.
func MTUOf(path tcpinfo.Path) int { return floorPowerOfTwo(max(path.MTU-packetOverhead, minMTU)) }
