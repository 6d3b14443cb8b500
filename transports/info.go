package transports

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Info says how a connection is made.
type Info struct {
	Transport string
	// Device and PeerDevice are empty on a transport that uses none.
	Device, PeerDevice   string
	Controller, Recovery string
	MTU                  int
	// TrafficClass is the IP TOS byte of this end's packets on a device, and ClassOrigin says why.
	TrafficClass uint8
	ClassOrigin  string
	Local, Peer  net.Addr
	PeerLimits   Limits
	// TLS describes the session that authenticated the two ends, if one did.
	TLS *tls.ConnectionState
	// Sealed says that messages are encrypted and authenticated under that session's keys.
	Sealed bool
	// Group is set at a member's end of a connection that carries group calls.
	Group *Membership
	// Skipped lists the better ways that were tried first.
	Skipped []Skip
}

// A Membership says where a member's calls stand in their sender's sequence.
type Membership struct {
	// Name is the group's, if it has one. Term then grows with each writer of that name.
	Name string
	Term uint64
	// Sender is a random number that names one group of one process.
	Sender uint64
	// Epoch counts the times that that group has connected to this member, from 1.
	Epoch uint64
	// First is 1 if the group has given this member every call, at once or by replay.
	// Otherwise it is the number of the first call after the last gap. If the member lacks
	// calls of an earlier group of the same members, that group's calls are counted too.
	First uint64
}

// A Skip is a way to connect that did not work.
type Skip struct {
	Transport, Device string
	Cause             error
}

// Way names the transport and the device.
func (s Skip) Way() string { return describe(s.Transport, s.Device) }

func (s Skip) String() string { return fmt.Sprintf("%s: %v", s.Way(), s.Cause) }

// String says in one line what was chosen and why.
func (i Info) String() string {
	var b strings.Builder
	b.WriteString(describe(i.Transport, i.Device))
	if i.PeerDevice != i.Device {
		fmt.Fprintf(&b, " to %s", i.PeerDevice)
	}
	if i.Controller != "" {
		fmt.Fprintf(&b, " (cc %s, recovery %s, MTU %d)", i.Controller, i.Recovery, i.MTU)
	}
	if i.Sealed {
		b.WriteString(", sealed")
	} else if i.TLS != nil {
		b.WriteString(", TLS with data in the clear")
	}
	for _, skip := range i.Skipped {
		fmt.Fprintf(&b, "; not %v", skip)
	}
	return b.String()
}

func describe(transport, device string) string {
	switch device {
	case "":
		return transport
	case AnyHardware:
		return transport + " on an RDMA device"
	}
	return transport + " on " + device
}

// Stats describe a connection's traffic from this end. Hardware, TCP and shared memory do not
// show all of them; the others are zero.
type Stats struct {
	cc.Stats
	// Spurious counts the Retransmissions that the peer has reported as needless. Only TCP does
	// that; on other transports they show in the peer's Duplicates.
	Spurious uint64
	// Dropped counts the malformed, corrupt and stray packets of the device, which
	// other connections may share.
	Dropped uint64
	// Registered is the size of the device's registered pool, and RegisteredHeld
	// the part that connections and borrowers hold.
	Registered, RegisteredHeld int
	// Devices counts those that still work, of a connection that was made with several.
	Devices int
	// Progress grows whenever any part of a chunk arrives or leaves, on a link that can tell.
	Progress uint64
}
