package rdma

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/ibverbs"
)

// A request opens the exchange. The accepting end answers with its side, the
// dialling end sends its own, and the accepting end confirms. When its probe has
// been answered, the dialling end confirms too.
type request struct {
	Soft         bool      `json:"soft,omitempty"`
	Insist       bool      `json:"insist,omitempty"`
	Controller   string    `json:"cc,omitempty"`
	Params       cc.Params `json:"cc_params,omitempty"`
	Recovery     string    `json:"recovery,omitempty"`
	TrafficClass uint8     `json:"tclass,omitempty"`
	ServiceLevel uint8     `json:"sl,omitempty"`
	// GID and Partitions describe the dialling end's RDMA device.
	GID        netip.Addr     `json:"gid,omitzero"`
	Partitions []ibverbs.PKey `json:"pkeys,omitempty"`
	// Bond is set if the device is one of several.
	Bond *membership `json:"bond,omitempty"`
	// From and To are the ends of the TCP connection, as the dialling one sees them.
	From netip.AddrPort `json:"from,omitzero"`
	To   netip.AddrPort `json:"to,omitzero"`
}

// A side describes one end and its device.
type side struct {
	Kind
	Offer
	Device  string        `json:"device"`
	Address verbs.Address `json:"address"`
	MTU     int           `json:"mtu"`
	Backlog cc.Bytes      `json:"backlog,omitempty"`
	// TrafficClass is the device's own.
	TrafficClass uint8 `json:"tclass,omitempty"`
	// PeerPartition is the one of the request's that the dialling end is to use.
	PeerPartition ibverbs.PKey `json:"pkey,omitempty"`
	// The accepting end settles the defaults, which another release may change.
	Controller string `json:"cc"`
	Recovery   string `json:"recovery"`
	// Token is the accepting end's, between two soft devices.
	Token uint64 `json:"token,omitempty,string"`
	// Across address translation, that end invites a binding request, and the other proves.
	Invitation netip.AddrPort `json:"binding,omitzero"`
	Proof      uint64         `json:"proof,omitempty,string"`
}

type confirmation struct{}

func exchange(s *transports.Setup, send, receive any) error {
	if err := s.Send(send); err != nil {
		return err
	}
	return s.Receive(receive)
}
