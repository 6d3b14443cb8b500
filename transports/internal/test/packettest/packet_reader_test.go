package packettest

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/recording"
)

// This file reads packets as docs/wire.md gives them for version 2. It shares no code
// with the product, and must not follow its changes.

const (
	opLast, opOnly, opAck, opDatagram, opCNP = 0x02, 0x04, 0x11, 0x64, 0x81
	opExtended, opRequest, opGrant, opTrim   = 0xc0, 0xdb, 0xdc, 0xdf

	bitTranslated, bitTelemetry, telemetrySize = 1, 2, 52
)

// intact checks the ICRC of the packet with this place in its batch.
func intact(packet []byte, from, to netip.AddrPort, place int) bool {
	ones := func(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }
	size := func(more int) []byte { return be.AppendUint16(nil, uint16(len(packet)+more)) }
	covered := slices.Clone(packet[:len(packet)-4])
	covered[4] = 0xff
	if packet[8]&bitTelemetry != 0 {
		copy(covered[len(covered)-telemetrySize:], ones(telemetrySize))
	}
	ip := slices.Concat([]byte{0x45, 0xff}, size(28), []byte{0, byte(place), 0x40, 0, 0xff, 17, 0xff, 0xff},
		from.Addr().AsSlice(), to.Addr().AsSlice(), be.AppendUint16(be.AppendUint16(nil, from.Port()), to.Port()))
	if packet[8]&bitTranslated != 0 {
		ip = slices.Concat([]byte{0x6f}, ones(3), size(8), []byte{17, 0xff}, make([]byte, 2*16+2*2))
	}
	return crc32.ChecksumIEEE(slices.Concat(ones(8), ip, size(8), ones(2), covered)) == le.Uint32(packet[len(covered):])
}

// A gist is what an end's packets have said, without what is its own choice: when it
// sent them, how often, and when it asked for or gave acknowledgements and credits.
type gist struct {
	data, signals map[string]bool
	// acknowledged has the last acknowledgement for each queue pair.
	acknowledged map[uint32]string
}

func newGist() *gist { return &gist{map[string]bool{}, map[string]bool{}, map[uint32]string{}} }

func (g *gist) read(packet []byte) {
	op, qp, psn := packet[0], be.Uint32(packet[4:])&0xffffff, be.Uint32(packet[8:])&0xffffff
	body := packet[12 : len(packet)-4-int(packet[1]>>4&3)]
	if packet[8]&bitTelemetry != 0 {
		body = body[:len(body)-telemetrySize]
	}
	head := fmt.Sprintf("opcode %02x, %x, queue pair %x, flags %x", op, packet[2:5], qp, packet[8]&0x7f)
	switch extended := op&opExtended == opExtended; {
	case op == opDatagram:
		g.readDatagram(fmt.Sprintf("%s, %x", head, body[:8]), qp, body[8:])
	case op&^opExtended <= opOnly:
		var placement []byte
		if extended {
			placement, body = body[:8], body[12:]
		}
		if op&opLast == 0 && op&1 == 0 { // the first of a message has the prefix
			body = slices.Concat(body[:4], body[8:])
		}
		g.data[fmt.Sprintf("%s, PSN %x, placement %x: %s", head, psn, placement, recording.Spell(body))] = true
	case op&^opExtended == opAck:
		said, rest := fmt.Sprintf("%s, PSN %x, AETH %x", head, psn, body[:4]), body[4:]
		if extended {
			said, rest = fmt.Sprintf("%s, marks %x", said, rest[8:12]), rest[12:]
		}
		if len(rest) >= telemetrySize {
			said, rest = said+", hops "+recording.Spell(rest[:telemetrySize]), rest[telemetrySize:]
		}
		g.acknowledged[qp] = said
		if body[0] != 0x1f || len(rest) > 0 {
			g.signals[fmt.Sprintf("%s, PSN %x, syndrome %x, bitmap %x", head, psn, body[0], start(rest))] = true
		}
	case op == opTrim:
		g.signals[fmt.Sprintf("%s, PSN %x, %d bytes", head, psn, len(body))] = true
	case op == opCNP, op == opRequest, op == opGrant:
		g.signals[fmt.Sprintf("%s, %d bytes", head, len(body))] = true
	default:
		g.data["unknown: "+head] = true
	}
}

// start returns the first two bits of a bitmap, if there is one.
func start(bitmap []byte) []byte {
	if len(bitmap) == 0 {
		return nil
	}
	return []byte{bitmap[0] & 3}
}

func (g *gist) readDatagram(head string, qp uint32, b []byte) {
	const (
		record, piece, ack, trim, request, grant = 0x56, 0x57, 0x58, 0x59, 0x5a, 0x5b
		last, gap, notify, telemetry             = 2, 4, 8, 16
	)
	kind, flags, rest := b[0], b[1], b[40:]
	head = fmt.Sprintf("%s, session %x", head, b[4:12])
	if kind <= ack {
		g.acknowledged[qp] = fmt.Sprintf("%s, expected %x, marks %x", head, b[28:32], b[2:4])
		if flags&notify != 0 {
			g.signals[head+", notification"] = true
		}
	}
	head = fmt.Sprintf("%s, kind %x", head, kind)
	switch kind {
	case record, piece:
		g.data[fmt.Sprintf("%s, flags %x, seq %x, number and piece %x: %s", head, flags&last, b[12:16], b[20:28], recording.Spell(rest))] = true
	case ack:
		if flags&telemetry != 0 {
			g.signals[head+", hops "+recording.Spell(rest[:telemetrySize])], rest = true, rest[telemetrySize:]
		}
		if flags&gap != 0 || len(rest) > 0 {
			g.signals[fmt.Sprintf("%s, gap at %x, bitmap %x", head, b[28:32], start(rest))] = true
		}
	case trim:
		g.signals[fmt.Sprintf("%s, seq %x", head, b[12:16])] = true
	case request, grant:
		g.signals[head] = true
	default:
		g.data["unknown: "+head] = true
	}
}

// missing returns something that is in want and not in got, or "".
func missing(got, want map[string]bool) string {
	for said := range want {
		if !got[said] {
			return said
		}
	}
	return ""
}
