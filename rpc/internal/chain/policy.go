package chain

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A Policy says where a server may relay to. The writer names the next member, and must not
// be able to have a server dial what its owner does not expect.
type Policy struct {
	// Networks replace the default rule if Given is set.
	Networks []netip.Prefix
	Given    bool
}

// Check says why the writer on this connection may not have the server dial next.
func (p Policy) Check(next netip.AddrPort, writer transports.Info) error {
	host := next.Addr().Unmap().WithZone("")
	allowed := slices.ContainsFunc(p.Networks, func(network netip.Prefix) bool { return network.Contains(host) })
	if !p.Given {
		local := AddressOf(writer.Local)
		allowed = host.IsLoopback() && isLocal(writer) || next.Port() == local.Port() && subnetOf(local.Addr()).Contains(host)
	}
	if !allowed {
		return fmt.Errorf("it may not relay to %v; give its server rpc.RelayTo with the members' network", next)
	}
	return nil
}

// isLocal reports whether a writer is on this machine, and so could dial loopback itself. An
// address alone does not show that, since a TCP connection may come through a local proxy.
func isLocal(writer transports.Info) bool {
	return AddressOf(writer.Peer).Addr().IsLoopback() && slices.Contains([]string{"shm", "rc", "ud"}, writer.Transport)
}

// subnetOf returns the network of the interface that has this address, or an empty one.
func subnetOf(local netip.Addr) netip.Prefix {
	addresses, _ := net.InterfaceAddrs() // without them nothing is allowed
	for _, address := range addresses {
		if network, err := netip.ParsePrefix(address.String()); err == nil && network.Addr() == local.WithZone("") {
			return network
		}
	}
	return netip.Prefix{}
}

// AddressOf returns the zero value for an address that is not of IP.
func AddressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String())
	return parsed
}
