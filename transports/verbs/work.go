package verbs

import (
	"errors"
	"fmt"
	"net/netip"
)

// An SGE is one piece of memory in a work request. It must not be empty.
type SGE struct {
	Data []byte
	// Key is that of the MR which holds Data. Soft devices ignore it.
	Key uint32
}

// A Send asks for one message to be sent.
type Send struct {
	ID uint64
	// Gather holds the message in pieces; none for an empty message.
	Gather []SGE
	// Signaled asks for a completion on success too.
	Signaled bool
	// Awaited says that someone waits for that completion. A soft device then has
	// its peer acknowledge at once, which hardware always does.
	Awaited bool
	// Inline copies the message during PostSend; its memory needs no key.
	Inline bool

	// Op may make it a READ into Gather or a WRITE from it, at Remote.
	Op     Op
	Remote Remote

	// Route and RemoteQP address a UD send.
	Route    Route
	RemoteQP QPN
	// Trimmable lets a congested switch cut a soft device's UD send short
	// instead of dropping it.
	Trimmable bool
	// Between soft devices, Telemetry has switches record their state in a UD send,
	// and a Path other than 0 sends it from another UDP port.
	Telemetry bool
	Path      uint8
}

// A Recv offers memory for one message, or none for an empty one.
type Recv struct {
	ID uint64
	// Head may be empty, and on hardware must be. Otherwise, on RC, it takes the message's
	// first bytes, and Into the rest.
	Head, Into SGE
}

// A Completion reports the end of a work request. When Status is not Success,
// only ID, QP and Vendor are valid beside it.
type Completion struct {
	ID     uint64
	QP     QPN
	Status Status
	Vendor uint32

	// Received tells a receive from a send.
	Received bool
	// Length is what a receive wrote, on UD including the prefix.
	Length int
	// SourceQP sent the datagram that a UD receive holds.
	SourceQP QPN
	// Trimmed says that only the start of that datagram arrived, unchecked.
	Trimmed bool
}

// A Datagram is what a UD queue pair received.
type Datagram struct {
	Payload []byte
	// Telemetry is the field of that name in package roce, if the packet had it.
	Telemetry []byte
	Source    netip.Addr
	// SourcePort is the UDP port, which only a soft device shows.
	SourcePort uint16
	SourceQP   QPN
	// Marked says that it met congestion (ECN). Trimmed is as in Completion.
	Marked, Trimmed bool
}

// From reports whether the datagram can be from this queue pair. Of the number that
// hardware shows only 16 bits count, since Broadcom's provider garbles the others.
func (d *Datagram) From(qp QPN) bool {
	return d.SourceQP == qp || d.SourcePort == 0 && uint16(d.SourceQP) == uint16(qp)
}

// ErrQueueFull is the error of posting to a queue that has no free slot.
var ErrQueueFull = errors.New("the work queue is full")

// Status is the outcome of a work request. Any but Success moves an RC queue
// pair to the error state. The values are those of enum ibv_wc_status.
type Status uint8

// The outcomes that requests can have.
const (
	Success          Status = 0
	LocalLength      Status = 1
	LocalOperation   Status = 2
	LocalProtection  Status = 4
	Flushed          Status = 5
	RemoteInvalid    Status = 9
	RemoteAccess     Status = 10
	RemoteOperation  Status = 11
	RetryExceeded    Status = 12
	RNRRetryExceeded Status = 13
)

func (s Status) String() string {
	switch s {
	case Success:
		return "success"
	case LocalLength:
		return "the message is longer than its receive buffer or the MTU"
	case LocalOperation:
		return "the device could not make a packet: check that its interface is up, and has a route to the peer"
	case LocalProtection:
		return "the memory is not registered"
	case Flushed:
		return "the queue pair is in the error state"
	case RemoteInvalid:
		return "the peer refused the message as invalid"
	case RemoteAccess:
		return "the peer does not expose that memory with that right"
	case RemoteOperation:
		return "the peer failed to receive the message"
	case RetryExceeded:
		return "the peer did not acknowledge (retry limit reached)"
	case RNRRetryExceeded:
		return "the peer had no receive posted (RNR retry limit reached)"
	}
	return fmt.Sprintf("work completion status %d", uint8(s))
}

// An Event is news that belongs to no work request.
type Event struct {
	Kind EventKind
	// QP is set for QPFailed and QPStalled.
	QP QPN
	// Cause says what happened, for people.
	Cause string
}

// EventKind tells events apart.
type EventKind uint8

// The kinds of Event.
const (
	// QPFailed says that a queue pair went to the error state.
	QPFailed EventKind = iota + 1
	// QPStalled says that a soft queue pair's peer has acknowledged nothing for
	// a second. It repeats with each timeout while that lasts.
	QPStalled
	// DeviceFailed says that the device or a completion queue is beyond use.
	DeviceFailed
	// PortChanged says that the port no longer has the address, the partition or the MTU
	// with which it was opened.
	PortChanged
	// PortDown says that the port carries no traffic until PortUp.
	PortDown
	PortUp
)
