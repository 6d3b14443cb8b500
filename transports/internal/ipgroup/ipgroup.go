// Package ipgroup sets the options of IP multicast on a UDP socket. An interface
// is named by one of its addresses.
package ipgroup

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Join makes the socket a member of group, which the kernel reports to the network.
func Join(fd int, local, group netip.Addr) error {
	if group.Is4() {
		request := &unix.IPMreq{Multiaddr: group.As4(), Interface: local.As4()}
		return os.NewSyscallError("setsockopt", unix.SetsockoptIPMreq(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, request))
	}
	index, err := interfaceOf(local)
	if err != nil {
		return err
	}
	request := &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(index)}
	return os.NewSyscallError("setsockopt", unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, request))
}

// SendFrom has the socket's multicast leave by the interface of local.
func SendFrom(fd int, local netip.Addr) error {
	if local.Is4() {
		return os.NewSyscallError("setsockopt", unix.SetsockoptInet4Addr(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, local.As4()))
	}
	index, err := interfaceOf(local)
	if err != nil {
		return err
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, index))
}

func interfaceOf(local netip.Addr) (index int, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return 0, err
	}
	for _, link := range links {
		addrs, _ := link.Addrs() // an interface may vanish meanwhile
		for _, addr := range addrs {
			if network, ok := addr.(*net.IPNet); ok && network.IP.Equal(local.AsSlice()) && (local.Zone() == "" || local.Zone() == link.Name) {
				return link.Index, nil
			}
		}
	}
	return 0, fmt.Errorf("no interface has the address %v", local)
}
