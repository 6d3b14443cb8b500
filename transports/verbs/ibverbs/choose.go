//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Choose returns the active port that best fits s:
//
//  1. the one with s.Local as a RoCEv2 GID, or as its IP-over-InfiniBand address;
//  2. if the peer is this machine or s names a device or GID, any with a routable
//     RoCEv2 GID, by preference of s.Local's family;
//  3. any InfiniBand port, since its fabric is not the one that carries TCP.
//
// A link-local GID is the last resort, and only if it is s.Local or s.GID. Ties go to
// a GID whose interface is on the peer's subnet, as a VLAN's may be, and then to the
// first name, so that two ends on one machine agree. The error gives
// each port's reason and its fix. Without RDMA, Choose costs one system call.
func Choose(s Selector) (Port, error) {
	port, err := choose(s, hostAddresses)
	if err != nil {
		return Port{}, err
	}
	if _, err := loadLibrary(); err != nil {
		return Port{}, fmt.Errorf("cannot use %s: %w", port.Device, err)
	}
	return port, nil
}

// A request is a Selector and what this machine knows about its addresses.
type request struct {
	Selector
	anyAddress bool             // the GID need not be Local
	hardware   net.HardwareAddr // of the interface that has Local
	near       []string         // the interfaces on the peer's subnet
}

// A fit ranks an offer; less is better.
type fit int

const (
	ownsAddress fit = iota
	sameFamily
	otherFamily
	separateFabric
	linkLocal
)

type offer struct {
	port Port
	fit  fit
	// routed is 1 unless the GID's interface is on the peer's subnet.
	routed int
}

func best(offers []offer) offer {
	return slices.MinFunc(offers, func(a, b offer) int { return cmp.Or(cmp.Compare(a.fit, b.fit), a.routed-b.routed) })
}

func choose(s Selector, addresses func() []hostAddress) (Port, error) {
	devices := deviceNames()
	switch {
	case len(devices) == 0:
		return Port{}, errNoDevice
	case s.Device == "":
	case slices.Contains(devices, s.Device):
		devices = []string{s.Device}
	default:
		return Port{}, fmt.Errorf("there is no RDMA device %q: name one of %s", s.Device, strings.Join(devices, ", "))
	}

	s.Local, s.Peer = s.Local.Unmap(), s.Peer.Unmap()
	peerIsHere := !s.Peer.IsValid() || s.Peer.IsLoopback() || s.Peer == s.Local
	r := request{Selector: s, anyAddress: peerIsHere || s.Device != "" || s.GID >= 0}
	for _, own := range addresses() {
		r.anyAddress = r.anyAddress || own.Addr() == s.Peer.WithZone("")
		if own.Addr() == s.Local.WithZone("") {
			r.hardware = own.hardware
		}
		if own.Contains(cmp.Or(s.PeerGID, s.Peer)) {
			r.near = append(r.near, own.netdev)
		}
	}

	// Each GID is a file, and the kernel fills the table from the front. Read
	// the rest only if it could hold a better one.
	const usualGap = 8
	unbeatable := ownsAddress
	if !s.Local.IsValid() || s.Local.IsLoopback() {
		unbeatable = sameFamily
	}
	o, err := r.search(devices, usualGap)
	if err != nil || o.fit > unbeatable {
		o, err = r.search(devices, wholeTable)
	}
	return o.port, err
}

func (r request) search(devices []string, maxGap int) (offer, error) {
	var offers []offer
	var reasons []string
	for _, device := range devices {
		for _, p := range readPorts(device, maxGap) {
			if r.Port != 0 && r.Port != p.Number {
				continue
			}
			if o, err := p.offer(r); err != nil {
				reasons = append(reasons, err.Error())
			} else {
				offers = append(offers, o)
			}
		}
	}
	switch {
	case len(offers) > 0:
		return best(offers), nil
	case len(reasons) > 0:
		return offer{}, errors.New(strings.Join(reasons, "; "))
	}
	return offer{}, fmt.Errorf("there is no port %d on %s: `verbatim doctor` lists the ports", r.Port, strings.Join(devices, " or "))
}

// offer returns the port's best GID for the request, or why it has none.
func (p *PortInfo) offer(r request) (offer, error) {
	infiniBand := p.LinkLayer == linkInfiniBand
	switch {
	case !infiniBand && p.LinkLayer != linkEthernet:
		return offer{}, p.errorf("is neither RoCE nor InfiniBand: use another device")
	case infiniBand && p.State != "DOWN" && (p.State != stateActive || p.LID == 0):
		return offer{}, p.errorf("is not configured: start a subnet manager, such as opensm, on the fabric")
	case p.State != stateActive:
		return offer{}, p.errorf("is down: check the cable, and bring its interface up with `ip link set`")
	}

	var offers []offer
	for _, gid := range p.GIDs {
		if r.GID >= 0 && r.GID != gid.Index {
			continue
		}
		rank := r.rankRoCE
		if infiniBand {
			rank = r.rankInfiniBand
		}
		if fit, ok := rank(gid); ok {
			o := offer{port: Port{Device: p.Device, Number: p.Number, GID: gid.Index, Address: gid.Address}, fit: fit}
			if !slices.Contains(r.near, gid.Netdev) {
				o.routed = 1
			}
			offers = append(offers, o)
		}
	}
	switch {
	case len(offers) > 0:
		return best(offers), nil
	case r.GID >= 0:
		return offer{}, p.errorf("has no RoCEv2 or InfiniBand GID at index %d: `verbatim doctor` lists the GIDs", r.GID)
	case !slices.ContainsFunc(p.GIDs, func(g GID) bool { return g.RoCEv2 }):
		return offer{}, p.errorf("has no RoCEv2 GID: put the NIC in RoCEv2 mode, and its interface in this network namespace")
	case r.anyAddress:
		return offer{}, p.errorf("has only link-local GIDs: give its interface an IP address")
	}
	return offer{}, p.errorf("has no RoCEv2 GID for %v, the local address towards %v: "+
		"connect to the address of the peer's RDMA interface, or name the device", r.Local, r.Peer)
}

func (r request) rankRoCE(gid GID) (fit, bool) {
	isLocal := gid.Address == r.Local.WithZone("")
	// Two ends on the loopback interface may as well share the IPv4 GID.
	wantIPv6 := r.Local.Is6() && !r.Local.IsLoopback()
	switch {
	case !gid.RoCEv2:
		return 0, false
	case gid.Address.IsLinkLocalUnicast():
		zone := r.Local.Zone()
		return linkLocal, r.GID >= 0 || isLocal && (zone == "" || zone == gid.Netdev)
	case isLocal:
		return ownsAddress, true
	case gid.Address.Is6() == wantIPv6:
		return sameFamily, r.anyAddress
	}
	return otherFamily, r.anyAddress
}

// An IP-over-InfiniBand hardware address ends with its port's GUID, as do the
// port's GIDs (RFC 4391).
func (r request) rankInfiniBand(gid GID) (fit, bool) {
	raw := gid.Address.As16()
	if len(r.hardware) == 20 && bytes.HasSuffix(r.hardware, raw[8:]) {
		return ownsAddress, true
	}
	return separateFabric, true
}

// A hostAddress is an IP address of this machine, with its subnet and its interface.
type hostAddress struct {
	netip.Prefix
	netdev   string
	hardware net.HardwareAddr
}

// hostAddresses only refines the choice, so failures leave gaps.
func hostAddresses() (own []hostAddress) {
	interfaces, _ := net.Interfaces()
	for _, iface := range interfaces {
		addresses, _ := iface.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				own = append(own, hostAddress{prefix, iface.Name, iface.HardwareAddr})
			}
		}
	}
	return own
}
