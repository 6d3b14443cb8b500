//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	hopLimit = 64
	ecnMask  = 0b11
	ect0     = 0b10
	// resolveTries is how many seconds a neighbour has to answer.
	resolveTries = 2
)

// pathTo returns the address vector of a peer.
func (d *device) pathTo(to verbs.Address, class verbs.Class) (cAHAttr, error) {
	path := cAHAttr{
		port:         uint8(d.port.Number),
		serviceLevel: class.ServiceLevel,
		dgid:         to.GID.As16(),
		sgidIndex:    uint8(d.port.GID),
		hopLimit:     hopLimit,
		trafficClass: class.Traffic,
	}
	if class.ServiceLevel > 15 {
		return path, fmt.Errorf("service level %d is not 0 to 15", class.ServiceLevel)
	}
	if d.info.InfiniBand {
		if to.LID == 0 {
			return path, errors.New("this port is InfiniBand and the peer's is not: name a RoCE device")
		}
		path.dlid = to.LID
		// Virtual functions share a LID, and are told apart by GID. So are subnets, by its first half.
		own := d.gid.As16()
		if d.portAttr.flags&portFlagGRHRequired != 0 || !bytes.Equal(own[:8], path.dgid[:8]) {
			path.isGlobal = 1
		}
		return path, nil
	}

	switch own := d.info.Address.GID; {
	case to.LID != 0:
		return path, errors.New("the peer's port is InfiniBand and this one is not: name an InfiniBand device")
	case to.UDPPort != verbs.RoCEPort:
		return path, fmt.Errorf("the peer is at UDP port %d, and a NIC reaches only %d: bind its soft device to that",
			to.UDPPort, verbs.RoCEPort)
	case !to.GID.IsValid() || to.GID.Unmap().Is4() != own.Is4():
		return path, fmt.Errorf("GID %v cannot reach %v: choose GIDs of one IP version at both ends", own, to.GID)
	}
	path.isGlobal = 1
	path.trafficClass = cmp.Or(class.Traffic, d.info.TrafficClass)&^ecnMask | ect0
	return path, nil
}

// resolving repeats a command in which the kernel looks for the peer's MAC address. It
// waits a second for that, so one lost ARP request would fail the command.
func resolving(command func() error) (err error) {
	for range resolveTries {
		err = command()
		if !errors.Is(err, unix.ETIMEDOUT) {
			break
		}
	}
	return err
}

// blamePath explains a failure of the kernel to find the peer's MAC address.
func (d *device) blamePath(to verbs.Address, err error) error {
	for _, cause := range []error{unix.ETIMEDOUT, unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENODEV} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w: check that `ping -I %v %v` works", err, d.info.Address.GID, to.GID)
		}
	}
	return err
}

type route struct {
	device *device
	ah     handle // 0 once closed
}

func (d *device) NewRoute(to verbs.Address, class verbs.Class) (verbs.Route, error) {
	d.closing.RLock()
	defer d.closing.RUnlock()
	if d.context == nil {
		return nil, errClosed
	}
	r := &route{device: d}
	path, err := d.pathTo(to, class)
	if err == nil {
		err = resolving(func() (err error) {
			r.ah, err = create(d.lib, func() handle { return d.lib.createAH(d.pd, &path) })
			return err
		})
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("%s cannot address datagrams (%w): choose rc", d.info.Name, err)
	}
	if err != nil {
		return nil, d.wrap(fmt.Sprintf("find a route to %v", to.GID), d.blamePath(to, err))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routes[r] = struct{}{}
	return r, nil
}

func (r *route) Close() error {
	r.device.closing.RLock()
	defer r.device.closing.RUnlock()
	return r.destroy()
}

func (r *route) destroy() error {
	if r.ah == 0 {
		return nil
	}
	d, ah := r.device, r.ah
	r.ah = 0
	d.mu.Lock()
	delete(d.routes, r)
	d.mu.Unlock()
	return d.wrap("destroy a route", check(d.lib.destroyAH(ah)))
}
