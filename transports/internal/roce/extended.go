package roce

import (
	"encoding/binary"
	"math"
	"time"
)

// Extended is added to an RC opcode to give its extended form, in the range
// that the specification leaves to manufacturers. Two soft devices agree on it
// when they need selective recovery or echoed marks.
const Extended Opcode = 0xc0

// TrimNotice returns a trimmed packet's PSN and, as its payload, its stamp.
const TrimNotice Opcode = 0xdf

// These name, as their PSN, the end of the packets that a sender asks leave to send,
// and of those that it may. A request's payload is a round trip, in nanoseconds.
const (
	ReserveRequest Opcode = 0xdb
	ReserveGrant   Opcode = 0xdc
)

// Sizes in bytes.
const (
	PlacementSize = 12
	EchoSize      = 12
	// TrimmedSize is what is left of a packet that a switch has trimmed.
	TrimmedSize = 64
)

// Flags in the BTH's fifth byte, which the ICRC does not cover.
const (
	trimmable = 0x01
	trimmed   = 0x02
)

// Placement follows the BTH of an extended SEND. It lets the payload land when
// the packets before it have not.
type Placement struct {
	// Message counts the connection's messages from 0.
	Message uint32
	// Offset is the payload's place in its message.
	Offset uint32
	// Stamp counts the sender's transmissions.
	Stamp uint32
}

// Append appends the header to b.
func (h Placement) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(h.Message)<<32|uint64(h.Offset))
	return binary.BigEndian.AppendUint32(b, h.Stamp)
}

// ParsePlacement reads the first PlacementSize bytes of b.
func ParsePlacement(b []byte) Placement {
	be := binary.BigEndian
	return Placement{be.Uint32(b), be.Uint32(b[4:]), be.Uint32(b[8:])}
}

// Echo follows the AETH of an extended acknowledgement. The rest of the packet
// is a bitmap of the packets that arrived, from the first one that did not.
type Echo struct {
	// Stamp is the highest that arrived, and Held how long ago.
	Stamp uint32
	Held  time.Duration
	// Marks counts the packets that arrived with an ECN mark.
	Marks uint16
}

// Append appends the header to b.
func (h Echo) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(h.Stamp)<<32|uint64(min(h.Held, math.MaxUint32)))
	return binary.BigEndian.AppendUint32(b, uint32(h.Marks)<<16)
}

// ParseEcho reads the first EchoSize bytes of b.
func ParseEcho(b []byte) Echo {
	be := binary.BigEndian
	return Echo{be.Uint32(b), time.Duration(be.Uint32(b[4:])), be.Uint16(b[8:])}
}

// Trim does in place what a congested switch does to a packet that allows it:
// it keeps the headers and flags them. What is left has no valid ICRC. It
// returns false for a packet that cannot be trimmed.
func Trim(packet []byte) ([]byte, bool) {
	if len(packet) <= TrimmedSize || packet[4]&trimmable == 0 {
		return packet, false
	}
	packet[4] |= trimmed
	return packet[:TrimmedSize], true
}
