package ibverbs

import (
	"fmt"
	"net/netip"
)

// AnyGID as Selector.GID leaves the choice of GID open.
const AnyGID = -1

// A Selector says what is known of the port to use.
type Selector struct {
	// Device is a name such as mlx5_0, or empty for any.
	Device string
	// Port counts from 1; 0 is any.
	Port int
	// GID is an index into the port's GID table, or AnyGID. Mind that 0 is an index.
	GID int
	// Local and Peer are the two ends of the set-up TCP connection. Without a
	// Peer, the choice is that for a peer on this machine.
	Local, Peer netip.Addr
	// PeerGID is the address of the peer's device, if that has been chosen.
	PeerGID netip.Addr
}

// A Port is one source address on one port of a device.
type Port struct {
	Device string
	// Number counts from 1.
	Number int
	// GID is the index of Address in the port's GID table.
	GID int
	// Address may be left zero. If set, Open fails when the table has changed.
	Address netip.Addr
	// Partition is, on InfiniBand, one of Partitions. At 0 it is the first of which the port is
	// a full member, if there is one.
	Partition PKey
}

// A PKey names an InfiniBand partition in 15 bits. The top bit says that a port is a
// full member, and two that are not cannot reach each other.
type PKey uint16

const fullMember PKey = 1 << 15

// Reaches reports whether ports with these keys can exchange packets.
func (k PKey) Reaches(peer PKey) bool {
	return k|fullMember == peer|fullMember && (k|peer)&fullMember != 0
}

func (k PKey) String() string { return fmt.Sprintf("%#04x", uint16(k)) }

func (p Port) String() string {
	return fmt.Sprintf("%s port %d GID %d (%v)", p.Device, p.Number, p.GID, p.Address)
}

// PortInfo describes one port of a device.
type PortInfo struct {
	Device string `json:"device"`
	Number int    `json:"port"`
	// State is ACTIVE if the port can carry traffic; else DOWN, INIT or ARMED.
	State string `json:"state"`
	// LinkLayer is Ethernet, InfiniBand or Unknown.
	LinkLayer string `json:"link_layer"`
	LID       uint16 `json:"lid,omitempty"`
	// GIDs holds those of the GID table's first 256 entries that are in use.
	GIDs []GID `json:"gids"`

	// MTU is the largest payload of a packet, or 0 if the device cannot be opened.
	MTU int `json:"mtu,omitempty"`
	// Rate is the kernel's account of the link, such as "100 Gb/sec (4X EDR)".
	Rate string `json:"rate,omitempty"`
	// TrafficClass is, on Ethernet, that of connections which name none. ClassOrigin says why.
	TrafficClass uint8  `json:"tclass,omitempty"`
	ClassOrigin  string `json:"tclass_origin,omitempty"`
	// Errors holds those counters of faults and congestion that are not zero,
	// under the driver's names.
	Errors map[string]uint64 `json:"errors,omitempty"`
	// Problem says why the port cannot be used and what to do, or is empty.
	Problem string `json:"problem,omitempty"`
}

// A GID is one entry of a port's GID table.
type GID struct {
	Index int `json:"index"`
	// Address is not mapped if it is an IPv4 address.
	Address netip.Addr `json:"address"`
	// RoCEv2 is false for InfiniBand, RoCEv1 and iWARP.
	RoCEv2 bool `json:"rocev2"`
	// Netdev is the network interface that has the address, on Ethernet.
	Netdev string `json:"netdev,omitempty"`
}
