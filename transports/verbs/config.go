package verbs

import (
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// Info describes an open device.
type Info struct {
	Name    string
	Address Address
	// MTU is the largest payload of one packet: a power of two, 256 to 4096.
	MTU int
	// InfiniBand ports route by LID; all others speak RoCEv2.
	InfiniBand bool
	// Soft devices run in this process. They use any memory, registered or not,
	// and honour Connection.Flow.
	Soft bool
	// Emulated devices run in the kernel, as Soft-RoCE does.
	Emulated bool
	// Rate is the speed of the link, or 0 if that is unknown.
	Rate cc.Rate
	// TrafficClass is the one for a Class that names none, and ClassOrigin says why.
	TrafficClass uint8
	ClassOrigin  string
	// MaxCQDepth bounds the argument of NewCQ.
	MaxCQDepth int
	// Backlog is how much traffic can wait for Receive before packets are lost,
	// or 0 if traffic does not wait for it.
	Backlog cc.Bytes
}

// An Address names a device to its peers.
type Address struct {
	// GID is, on RoCEv2, the IP address. An IPv4 address is not mapped.
	GID netip.Addr `json:"gid"`
	// LID is set on InfiniBand.
	LID uint16 `json:"lid,omitempty"`
	// UDPPort is set on RoCEv2. Only soft devices can have or reach a port other
	// than RoCEPort.
	UDPPort uint16 `json:"udp_port,omitempty"`
	// Translated says that addresses change on the way there, which only packets
	// between two soft devices survive.
	Translated bool `json:"-"`
	// Token, unless 0, names the softroce.Peer that knows where the device is now.
	Token uint64 `json:"-"`
}

const (
	// RoCEPort is the UDP port of standard RoCEv2.
	RoCEPort = 4791
	// QKey is the queue key of every UD queue pair and datagram.
	QKey = 0x11111111
	// PrefixSize is the room that every UD receive leaves before its payload
	// for the packet's network header. An IPv6 header or a GRH fills it; an
	// IPv4 header takes its last 20 bytes.
	PrefixSize = 40
)

// Class picks the fabric's queue for a flow, and so whether it is lossless.
type Class struct {
	// Traffic is the IP TOS byte. RoCEv2 devices set its ECN bits to ECT(0). At 0 it is
	// the device's own, so BestEffort stands for a byte of 0.
	Traffic uint8
	// ServiceLevel is 0 to 15.
	ServiceLevel uint8
}

// BestEffort is the traffic class of DSCP 0, as it is on the wire.
const BestEffort = 0b10

// QPN is a 24-bit queue pair number.
type QPN uint32

// QPType is a queue pair's service.
type QPType uint8

// The services.
const (
	RC QPType = iota + 1 // reliable messages of any size, to one peer
	UD                   // unreliable datagrams of one MTU, to any peer
)

// QPConfig asks for a queue pair.
type QPConfig struct {
	Type QPType
	// CQ takes the completions of both queues.
	CQ CQ
	// SRQ, if set, takes the place of an RC queue pair's receive queue.
	SRQ SRQ
	// Domain, if set, has an RC queue pair serve READs and WRITEs.
	Domain Domain
	// Limits holds depths that must be granted, and wishes for the rest.
	Limits Limits
}

// Limits bound what can be posted to a queue pair.
type Limits struct {
	SendDepth, RecvDepth int
	// SendSGEs is the longest gather list, at least 1.
	SendSGEs int
	// Inline is the largest send that can have Send.Inline set.
	Inline int
}

// Forever as a retry count means that the queue pair never gives up. Hardware
// honours it for RNRRetries only, and otherwise stops after seven.
const Forever = 7

// Connection holds what the two ends of an RC connection agreed on.
type Connection struct {
	Remote   Address
	RemoteQP QPN
	// SendPSN and RecvPSN are the 24-bit numbers of the first packet each way.
	SendPSN, RecvPSN uint32
	MTU              int
	Class            Class

	// Timeout is how long to wait for an acknowledgement before resending.
	// Hardware rounds it up to 4.096 µs times a power of two. Soft devices adapt
	// to the path, and take it as the longest wait.
	Timeout time.Duration
	// Outage is how long a device that cannot retry Forever must go on trying. It
	// lengthens Timeout to that end.
	Outage time.Duration
	// Retries and RNRRetries count resends, 0 to 6 or Forever, after a timeout
	// and after the peer had no receive posted.
	Retries, RNRRetries int
	// Reads is how many READs may be in flight each way, and must be the same at both ends.
	Reads int

	Flow Flow
}

// Flow tunes the sender of a soft queue pair. The zero value is standard RoCEv2
// with go-back-N and a fixed window.
type Flow struct {
	Controller cc.Controller
	// Recovery and Echo must be the same at both ends. Echo, or a selective
	// scheme, turns on the extended headers that only soft devices speak.
	Recovery recovery.Scheme
	// Echo makes acknowledgements carry ECN marks.
	Echo bool
	// Telemetry has switches record their state in data packets, for a controller that
	// is a cc.TelemetryReader. Multipath lets one that is a cc.Steerer pick UDP source
	// ports, and needs a selective scheme. Both ends must agree on these too, and on
	// whether the controller is a cc.Reserved. All three need SoftPeer.
	Telemetry, Multipath bool
	// Path holds the first estimate of the round trip and the largest window.
	Path cc.Path
	// SoftPeer says that the peer is a soft device too, and so acknowledges
	// packets that do not ask for it.
	SoftPeer bool
}
