package transports

import (
	"net"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Setup is one end's part in making a connection.
type Setup struct {
	Options Options
	// Socket is the TCP connection. Its deadline follows the context. It is bare
	// even if the Exchange goes through TLS: records are sealed above the Link.
	Socket net.Conn
	Exchange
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
	// apply in both directions, as do its Controller, Params and Recovery. A class of 0
	// leaves the choice to the device, and verbs.BestEffort stands for a byte of 0.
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

	// PeerTimeout is how long the peer's machine may be silent before the link ends. The
	// Socket already fails then. In a Setup it is never 0.
	PeerTimeout time.Duration
}

// Limits are what one end accepts.
type Limits struct {
	// MaxMessage is the size of the largest body, in bytes.
	MaxMessage int `json:"max_message"`
	// MaxMetadata is that of the metadata of one message.
	MaxMetadata int `json:"max_metadata"`
}
