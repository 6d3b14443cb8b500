package roce

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"time"
)

// In-band telemetry is a field just before the ICRC of a packet that asks for it.
// The ICRC reads the field as ones, so switches fill it in and leave that alone.
const (
	// MaxHops is how many switches find room.
	MaxHops = 5
	// TelemetrySize is that of the field: a count, a zero byte and the hops.
	TelemetrySize = 2 + MaxHops*hopSize

	hopSize = 10
	// telemetry is a reserved bit of the BTH's ninth byte.
	telemetry = 0x02

	sentUnit, rateUnit = 16, 1000
)

var maskedTelemetry = bytes.Repeat([]byte{0xff}, TelemetrySize)

// A Hop is the state of a switch's port as a packet leaves by it.
type Hop struct {
	// Port tells the port from others that the packet might have left by.
	Port uint8
	// Time is the switch's clock, and Sent the bytes that the port has ever sent.
	// Both wrap on the wire: compare them with Since.
	Time time.Duration
	Sent int64
	// Queue is in bytes and Rate in bytes per second. The wire keeps 8 bits of each.
	Queue, Rate int64
}

// Since returns what a port sent between two records, and in how long. The second
// must be the later by less than 8 ms; otherwise the time may be wrong, or negative.
func (h Hop) Since(earlier Hop) (sent int64, elapsed time.Duration) {
	return (h.Sent - earlier.Sent) & (sentUnit<<24 - 1), (h.Time - earlier.Time) << 40 >> 40
}

// MarkTelemetry flags a packet, before its ICRC is computed, as one that ends with
// the field, which starts as zeros.
func MarkTelemetry(packet []byte) { packet[8] |= telemetry }

// Telemetry returns a packet's field, or nil if it has none. A trimmed packet is
// too short to have one.
func Telemetry(packet []byte) []byte {
	end := len(packet) - ICRCSize
	if end < BTHSize+TelemetrySize || packet[8]&telemetry == 0 {
		return nil
	}
	return packet[end-TelemetrySize : end]
}

// RecordHop does in place what a switch does to a packet that asks for telemetry.
// It returns false if the packet does not, or has no room left.
func RecordHop(packet []byte, h Hop) bool {
	field := Telemetry(packet)
	if field == nil || field[0] >= MaxHops {
		return false
	}
	b := field[2+hopSize*int(field[0]):]
	field[0]++
	binary.BigEndian.PutUint32(b, uint32(h.Port)<<24|uint32(h.Time)&mask24)
	rest := uint64(h.Sent/sentUnit)&mask24<<24 | shorten(h.Queue)<<12 | shorten(h.Rate/rateUnit)
	binary.BigEndian.PutUint16(b[4:], uint16(rest>>32))
	binary.BigEndian.PutUint32(b[6:], uint32(rest))
	return true
}

// AppendHops appends the hops in a field of TelemetrySize bytes.
func AppendHops(hops []Hop, field []byte) []Hop {
	for i := range min(int(field[0]), MaxHops) {
		b := field[2+hopSize*i:]
		rest := binary.BigEndian.Uint64(b[2:])
		hops = append(hops, Hop{
			Port: b[0], Time: time.Duration(binary.BigEndian.Uint32(b) & mask24),
			Sent: int64(rest>>24&mask24) * sentUnit, Queue: lengthen(rest >> 12), Rate: lengthen(rest) * rateUnit,
		})
	}
	return hops
}

// shorten rounds n to a floating-point number of 12 bits. Below 256 that is n; each
// further 128 doubles the step.
func shorten(n int64) uint64 {
	u := uint64(max(n, 0))
	shift := max(bits.Len64(u)-8, 0)
	return min(uint64(shift)<<7+(u+1<<shift>>1)>>shift, 0xfff)
}

func lengthen(short uint64) int64 {
	short &= 0xfff
	shift := max(short>>7, 1) - 1
	return int64(short-shift<<7) << shift
}
