package simhost

import (
	"bytes"

	"github.com/verbatim-rpc/verbatim/transports/internal/driver"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

const (
	// HeaderSize is what standard RoCEv2 adds to a payload.
	HeaderSize = roce.BTHSize + roce.ICRCSize
	// AckSize is that of a standard acknowledgement.
	AckSize = HeaderSize + roce.AETHSize
)

// A Hop is what a switch's port tells a packet that asks for telemetry.
type Hop roce.Hop

// RecordHop adds a hop to a packet, if that asks for telemetry.
func RecordHop(packet []byte, h Hop) { roce.RecordHop(packet, roce.Hop(h)) }

// Numbers returns the queue pair that a packet is for, and its sequence number.
func Numbers(packet []byte) (qp, psn uint32) {
	h := roce.ParseBTH(packet)
	return h.DestQP, uint32(h.PSN)
}

// Trim cuts a packet's payload off, as a full switch does, if its sender allows that.
// One that is no larger than a trimmed packet passes as one, and stays whole.
func Trim(packet []byte) ([]byte, bool) {
	if len(packet) <= roce.TrimmedSize {
		return packet, roce.ParseBTH(packet).Trimmable
	}
	return roce.Trim(packet)
}

// Shorten appends a packet to short, less its payload if that is all zeros. The headers and the
// trailer remain, so [Trim] and [RecordHop] work on the result.
func Shorten(short, packet []byte) []byte {
	const head = roce.TrimmedSize
	tail := len(packet) - roce.ICRCSize - len(roce.Telemetry(packet))
	if tail <= head || !bytes.Equal(packet[head:tail], driver.Zeros[:tail-head]) {
		return append(short, packet...)
	}
	return append(append(short, packet[:head]...), packet[tail:]...)
}

// Restore returns the packet of size bytes that was shortened. It may use the memory of buf,
// which must be large enough.
func Restore(buf, short []byte, size int) []byte {
	const head = roce.TrimmedSize
	if len(short) == size {
		return short
	}
	tail := size - len(short) + head
	copy(buf, short[:head])
	clear(buf[head:tail])
	copy(buf[tail:], short[head:])
	return buf[:size]
}
