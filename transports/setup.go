package transports

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Transport makes connections. Every one starts as a TCP connection, over
// which the two ends exchange whatever the transport needs. Dial speaks first.
// After a success the Conn owns that socket; after an error the caller does.
type Transport interface {
	// Name is the transport's scheme in a target.
	Name() string
	Dial(ctx context.Context, s *Setup) (Conn, error)
	Accept(ctx context.Context, s *Setup) (Conn, error)
}

// A Setup is one end's part in making a connection.
type Setup struct {
	Options Options
	// Socket is the TCP connection. Its deadline follows the context. It is bare
	// even if the Exchange goes through TLS: messages are sealed above the Conn.
	Socket net.Conn
	Exchange
	// PeerLimits are known after the first Receive.
	PeerLimits Limits
	// ProbeTimeout is how long Dial may wait for proof that its data path works.
	ProbeTimeout time.Duration
	// Insist says that this device is the dialling user's own choice, and so the
	// accepting side should meet it with whatever device it has.
	Insist bool
}

// An Exchange passes set-up messages, which are small and encoded as JSON.
type Exchange interface {
	Send(v any) error
	// Receive fails with the peer's own words if the peer has given up.
	Receive(v any) error
}

// AnyHardware as Options.Device picks, by the peer's address, one of the RDMA
// devices that libibverbs shows.
const AnyHardware = "verbs"

// Options are a user's choices. The zero value leaves all to the transport.
type Options struct {
	// Device is "soft", AnyHardware or the name of an RDMA device.
	Device string
	// Port numbers the device's ports from 1. GID, if set, indexes its GID table.
	Port int
	GID  *int
	// TrafficClass and ServiceLevel pick the fabric's queue. The dialling side's
	// apply in both directions, as do its Controller, Params and Recovery.
	TrafficClass, ServiceLevel uint8

	// UDPPort, if set, is the soft device's port. Advertised is where a port mapping
	// shows it to dialling ends, as "ip:port" or ":port". Those follow it to another
	// host than they dialled only within AllowAdvertised.
	UDPPort         int
	Advertised      string
	AllowAdvertised []netip.Prefix

	Controller string
	Params     cc.Params
	Recovery   string

	// Pollers is how many goroutines may poll for the connections on one device, each
	// for its own share of them. 0 counts as 1.
	Pollers int

	Limits Limits
	// Borrow has the streams that the peer opens delivered in pool buffers.
	Borrow bool
	// Budget, if set, bounds the received messages of all connections that share it.
	Budget *mem.Budget
}

// Limits are what one end accepts.
type Limits struct {
	// MaxMessage is the size of the largest body, in bytes.
	MaxMessage int `json:"max_message"`
}

// The default of Limits.MaxMessage, and its largest value: that of a FlatBuffer.
const (
	DefaultMaxMessage = 256 << 20
	LargestMaxMessage = 1<<31 - 1
)

// Info says how a connection is made.
type Info struct {
	Transport string
	// Device and PeerDevice are empty on a transport that uses none.
	Device, PeerDevice   string
	Controller, Recovery string
	MTU                  int
	Local, Peer          net.Addr
	PeerLimits           Limits
	// TLS describes the session that authenticated the two ends, if one did.
	TLS *tls.ConnectionState
	// Sealed says that messages are encrypted and authenticated under that session's keys.
	Sealed bool
	// Group is set at a member's end of a connection that carries group calls.
	Group *Membership
	// Skipped lists the better ways that were tried first.
	Skipped []Skip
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

// Stats describe a connection's traffic from this end. Hardware and TCP do not
// show all of them; the others are zero.
type Stats struct {
	cc.Stats
	// Dropped counts the malformed, corrupt and stray packets of the device, which
	// other connections may share.
	Dropped uint64
	// Registered is the size of the device's registered pool, and RegisteredHeld
	// the part that connections and borrowers hold.
	Registered, RegisteredHeld int
}
