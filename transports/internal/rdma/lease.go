package rdma

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A Lease is a share of a device.
type Lease struct {
	Adapter *Adapter
	Driver  *driver.Driver
	// Release must be called once, when its queue pairs have been closed. It may block.
	Release func()
}

// A Need says which device to lease, for queue pairs that are no connection's.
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

// NewLease opens a device of these transports, or shares one that is open: that of the first poller.
func NewLease(of []transports.Transport, n Need) (Lease, error) {
	d := devicesOf(of)
	at := softPlace(n.Path, !n.FromHardware)
	switch name := n.Options.Device; {
	case name != "" && name != softroce.Name:
		var err error
		if at, err = d.findHardware(n.Options, n.Path, netip.Addr{}); err != nil {
			return Lease{}, err
		}
	case n.Group.IsValid():
		at = place{soft: netip.AddrPortFrom(n.Path.Local, 0), group: n.Group, owner: new(byte)}
	}
	return d.acquire(at, n.Accepting, 1)
}
