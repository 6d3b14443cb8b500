package auto

import "github.com/verbatim-rpc/verbatim/transports/internal/rdma"

// Devices runs rc and ud on devices of your own, apart from those that the process shares. Its
// method Transport(name) returns "rc" or "ud" on them, and Transports() returns both. Give those
// to rpc.Transports.
//
// Its fields are optional, and must not change once it is in use:
//
//	Wire          func(softroce.Wire) softroce.Wire // wraps the socket of each soft device
//	Hardware      func() (verbs.Device, error)      // opens a device in place of libibverbs
//	Memlock       int64                             // the bytes that those may register; 0 for any
//	FirstSequence func() uint32                     // numbers a connection's first packet; random by default
//	KeepMapping   time.Duration                     // the time between packets that keep a NAT's mapping; 10 s by default
type Devices = rdma.Devices
