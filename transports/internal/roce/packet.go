// Package roce encodes and parses the RoCEv2 packets of SEND, READ and WRITE,
// as the payload of a UDP datagram: transport headers, payload, padding and ICRC.
package roce

import (
	"encoding/binary"
	"errors"
	"time"
)

// Sizes in bytes.
const (
	BTHSize  = 12
	AETHSize = 4
	DETHSize = 8
	ICRCSize = 4
	// CNPSize is the reserved payload of a congestion notification.
	CNPSize = 16
)

// An Opcode says what a packet is.
type Opcode uint8

// The opcodes of the InfiniBand specification that are used here.
const (
	SendFirst   Opcode = 0x00
	SendMiddle  Opcode = 0x01
	SendLast    Opcode = 0x02
	SendOnly    Opcode = 0x04
	Acknowledge Opcode = 0x11
	UDSendOnly  Opcode = 0x64
	CNP         Opcode = 0x81
)

// SendOpcode returns the opcode of a packet by its place in its message.
func SendOpcode(first, last bool) Opcode {
	switch {
	case first && last:
		return SendOnly
	case first:
		return SendFirst
	case last:
		return SendLast
	}
	return SendMiddle
}

// IsSend reports whether o is one of the four RC SEND opcodes.
func (o Opcode) IsSend() bool { return o <= SendLast || o == SendOnly }

// First reports whether a SEND starts a message.
func (o Opcode) First() bool { return o == SendFirst || o == SendOnly }

// Last reports whether a SEND ends a message.
func (o Opcode) Last() bool { return o == SendLast || o == SendOnly }

// A PSN is a 24-bit packet sequence number.
type PSN uint32

const mask24 = 1<<24 - 1

// Add returns the PSN n packets later.
func (p PSN) Add(n uint64) PSN { return (p + PSN(n)) & mask24 }

// Sub returns how far p is ahead of q, or behind it if that is nearer.
func (p PSN) Sub(q PSN) int { return int(int32((p-q)<<8) >> 8) }

// BTH is the base transport header, which starts every packet.
type BTH struct {
	Opcode Opcode
	// Pad is the number of bytes, 0 to 3, that round the payload up to a word.
	Pad    uint8
	AckReq bool
	DestQP uint32
	PSN    PSN
	// Trimmable and Trimmed are extensions: see Trim.
	Trimmable, Trimmed bool
}

const (
	migrationRequest = 0x40 // always set on a connection without an alternate path
	defaultPartition = 0xffff
	backwardECN      = 0x40
	ackRequest       = 1 << 31
)

// Append appends the header to b.
func (h BTH) Append(b []byte) []byte {
	flags, qp, psn := migrationRequest|h.Pad<<4, h.DestQP&mask24, uint32(h.PSN)
	if h.Opcode == CNP {
		flags, qp = 0, qp|backwardECN<<24
	}
	if h.Trimmable {
		qp |= trimmable << 24
	}
	if h.AckReq {
		psn |= ackRequest
	}
	b = append(b, byte(h.Opcode), flags, defaultPartition>>8, defaultPartition&0xff)
	return binary.BigEndian.AppendUint64(b, uint64(qp)<<32|uint64(psn))
}

// PadFor returns the padding of a payload of n bytes.
func PadFor(n int) uint8 { return uint8(-n & 3) }

// Why a packet does not parse.
var (
	ErrLength    = errors.New("roce: the packet's length does not fit its header, or is not a whole number of words")
	ErrVersion   = errors.New("roce: unknown transport header version")
	ErrPartition = errors.New("roce: the packet is not for the default partition")
)

// Parse splits a packet into its BTH and what lies between that and the
// padding. It does not check the ICRC.
func Parse(packet []byte) (BTH, []byte, error) {
	if len(packet) < BTHSize+ICRCSize || len(packet)%4 != 0 {
		return BTH{}, nil, ErrLength
	}
	h := ParseBTH(packet)
	end := len(packet) - ICRCSize - len(Telemetry(packet)) - int(h.Pad)
	switch {
	case end < BTHSize, h.Trimmed && len(packet) != TrimmedSize:
		return BTH{}, nil, ErrLength
	case packet[1]&0x0f != 0:
		return BTH{}, nil, ErrVersion
	case binary.BigEndian.Uint16(packet[2:])|0x8000 != defaultPartition: // the top bit is membership
		return BTH{}, nil, ErrPartition
	}
	return h, packet[BTHSize:end], nil
}

// ParseBTH reads the first BTHSize bytes of b.
func ParseBTH(b []byte) BTH {
	word := binary.BigEndian.Uint64(b[4:])
	return BTH{
		Opcode: Opcode(b[0]), Pad: b[1] >> 4 & 3, AckReq: word&ackRequest != 0,
		DestQP: uint32(word>>32) & mask24, PSN: PSN(word) & mask24,
		Trimmable: b[4]&trimmable != 0, Trimmed: b[4]&trimmed != 0,
	}
}

// A Syndrome is the verdict of an acknowledgement.
type Syndrome uint8

// The syndromes that are used here.
const (
	// ACK carries the credit count that means "no end-to-end credits".
	ACK Syndrome = 0x1f
	// RNR is a receiver-not-ready NAK that asks for a wait of 0.32 ms.
	RNR                Syndrome = 0x2a
	NAKSequence        Syndrome = 0x60
	NAKInvalidRequest  Syndrome = 0x61
	NAKRemoteOperation Syndrome = 0x63
)

// IsACK reports whether s is an ACK with any credit count.
func (s Syndrome) IsACK() bool { return s>>5 == 0 }

// IsRNR reports whether s is a receiver-not-ready NAK with any wait.
func (s Syndrome) IsRNR() bool { return s>>5 == 1 }

// IsNAK reports whether s is any other NAK.
func (s Syndrome) IsNAK() bool { return s>>5 == 3 }

// RNRWait returns the wait that a receiver-not-ready NAK asks for. The codes
// run 10, 20, 30, 40, 60, 80, 120 µs and so on, and code 0 is the longest.
func (s Syndrome) RNRWait() time.Duration {
	const unit = 10 * time.Microsecond
	code := int(s & 0x1f)
	switch code {
	case 0:
		code = 32
	case 1:
		return unit
	}
	return time.Duration(2+code%2) * unit << (code/2 - 1)
}

// AETH is the header that follows the BTH of an acknowledgement.
type AETH struct {
	Syndrome Syndrome
	// MSN counts, in 24 bits, the messages that the responder has completed.
	MSN uint32
}

// Append appends the header to b.
func (h AETH) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(h.Syndrome)<<24|h.MSN&mask24)
}

// ParseAETH reads the first AETHSize bytes of b.
func ParseAETH(b []byte) AETH {
	return AETH{Syndrome(b[0]), binary.BigEndian.Uint32(b) & mask24}
}

// DETH is the header that follows the BTH of a UD packet.
type DETH struct {
	QKey     uint32
	SourceQP uint32
}

// Append appends the header to b.
func (h DETH) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(h.QKey)<<32|uint64(h.SourceQP&mask24))
}

// ParseDETH reads the first DETHSize bytes of b.
func ParseDETH(b []byte) DETH {
	return DETH{binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:]) & mask24}
}
