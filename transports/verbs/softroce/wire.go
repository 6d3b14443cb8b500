package softroce

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Wire carries a device's datagrams: a UDP socket, a simulated link, or a
// wrapper that records or damages traffic. Its methods never block.
type Wire interface {
	// Addr is the address and port that datagrams leave from.
	Addr() netip.AddrPort
	// MaxSegments is the most packets that a Batch may hold. It may fall.
	MaxSegments() int
	// Backlog is how much payload can wait to be received.
	Backlog() cc.Bytes

	// Send is done with the batch's memory when it returns. After an error the
	// batch counts as lost.
	Send(now cc.Time, b *Batch) error
	// Receive returns datagrams whose memory is valid until its next call.
	Receive(now cc.Time) (Datagrams, bool)

	// Descriptors become readable when Receive has something, and Deadline is
	// when it will have something although they do not.
	Descriptors() []int
	Deadline() cc.Time

	Close() error
}

// A Batch is packets for one peer, sent together. Packet k carries IPv4
// identification k, as the kernel's segmentation gives it.
type Batch struct {
	To netip.AddrPort
	// Class is the IP TOS byte.
	Class uint8
	// Path picks the UDP source port, and with it one of a fabric's equal routes.
	// Path 0 is the port of Addr. A wire should keep a port for each other value, on
	// which it need not receive; the ICRC of such packets leaves the port out.
	Path uint8
	// Pieces, joined, are the packets one after another.
	Pieces [][]byte
	// Segment is the size of each packet; the last may be shorter.
	Segment int
	// Size is the sum of the pieces.
	Size int
}

// Join appends the batch's bytes to buf.
func (b *Batch) Join(buf []byte) []byte {
	for _, piece := range b.Pieces {
		buf = append(buf, piece...)
	}
	return buf
}

// Datagrams are packets from one peer, received together.
type Datagrams struct {
	From netip.AddrPort
	// To is the multicast group that the packets were sent to; zero means the
	// wire's own address.
	To netip.AddrPort
	// Class is the IP TOS byte.
	Class uint8
	// Data is the packets one after another.
	Data []byte
	// Segment is the size of each packet; the last may be shorter.
	Segment int
}

// destination is where the packets were sent, if they came to a wire at own.
func (d *Datagrams) destination(own netip.AddrPort) netip.AddrPort {
	if d.To.IsValid() {
		return d.To
	}
	return own
}

// The ECN field of the TOS byte.
const (
	ecnMask = 0b11
	ect0    = 0b10
	// CongestionExperienced is the value of a marked packet's two low TOS bits.
	CongestionExperienced = 0b11
)
