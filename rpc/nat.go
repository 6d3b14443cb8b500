package rpc

import "net/netip"

// UDPPort fixes the soft device's UDP port, which is otherwise ephemeral, so that a
// firewall can open it or a NAT can map it. It may have the number of the TCP port.
// All connections on one local address share it.
func UDPPort(port int) Option { return option(func(c *config) { c.UDPPort = port }) }

// Advertise names the address that a port mapping gives the server's [UDPPort]:
// ":30700" for that port of whichever host the client dialled, or "203.0.113.7:30700".
// It is not needed if the mapping keeps the port's number, and a client that dials
// the server's own address ignores it, unless that is the advertised host.
func Advertise(address string) ServerOption {
	return serverOption(func(c *serverConfig) { c.Advertised = address })
}

// AllowAdvertised lets a server [Advertise] a host in these networks. By default a
// client sends only to the host that it dialled, so that no server can aim its
// packets at another.
func AllowAdvertised(networks ...netip.Prefix) DialOption {
	return dialOption(func(c *dialConfig) { c.AllowAdvertised = append(c.AllowAdvertised, networks...) })
}
