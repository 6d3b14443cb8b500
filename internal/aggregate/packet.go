// Package aggregate is allreduce inside the network, after SwitchML: the [Aggregator] of a switch,
// and the [Worker] of a rank. Both are state machines without I/O, locks or clocks.
//
// A vector travels in pieces of one datagram, which are numbered across a job's operations. A
// worker sends piece j+Slots only when it has the result of piece j. So a switch needs two copies
// of each slot: once anyone sends piece j+2*Slots, everyone has the result of piece j.
package aggregate

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
)

const (
	// marker starts each packet. No RoCE packet of ours has that opcode, so the two share a port.
	marker = 0xfa

	kindContribution, kindResult = 1, 2

	headerSize = 24
	// Overhead is what a packet adds to its piece: the header, and a CRC-32C at the end.
	Overhead = headerSize + crc32.Size
)

// Terms are the same for all of a job's workers and switches.
type Terms struct {
	// Job is random. Whoever knows it can contribute.
	Job uint64 `json:"job"`
	// Slots is how many pieces a worker may have under way, which should cover the
	// bandwidth-delay product. Piece is the size of one in bytes, a multiple of 8.
	Slots int `json:"slots"`
	Piece int `json:"piece"`
}

// A Packet is a contribution on its way up, or a result on its way down.
type Packet struct {
	Job uint64
	// Child is the place of a contribution's sender among the children of its switch.
	Child  int
	Result bool

	piece   uint64
	typ     reduce.Type
	op      reduce.Op
	payload []byte
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Is reports whether a datagram claims to be of this protocol.
func Is(datagram []byte) bool { return len(datagram) > 0 && datagram[0] == marker }

// Parse reads a datagram, to which the packet then refers.
func Parse(b []byte) (p Packet, ok bool) {
	end := len(b) - crc32.Size
	if end <= headerSize || !Is(b) || crc32.Checksum(b[:end], castagnoli) != binary.LittleEndian.Uint32(b[end:]) {
		return p, false
	}
	p = Packet{
		Result: b[1] == kindResult, typ: reduce.Type(b[2]), op: reduce.Op(b[3]), Child: int(binary.LittleEndian.Uint32(b[4:]) & (1<<31 - 1)),
		Job: binary.LittleEndian.Uint64(b[8:]), piece: binary.LittleEndian.Uint64(b[16:]), payload: b[headerSize:end],
	}
	return p, (p.Result || b[1] == kindContribution) && p.typ < reduce.Types && p.op < reduce.Ops && len(p.payload)%p.typ.Size() == 0
}

// encode overwrites b.
func (p *Packet) encode(b []byte) []byte {
	kind := byte(kindContribution)
	if p.Result {
		kind = kindResult
	}
	b = binary.LittleEndian.AppendUint32(append(b[:0], marker, kind, byte(p.typ), byte(p.op)), uint32(p.Child))
	b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, p.Job), p.piece)
	b = append(b, p.payload...)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}
