package roce

import "encoding/binary"

// The opcodes of RDMA WRITE and READ.
const (
	WriteFirst         Opcode = 0x06
	WriteMiddle        Opcode = 0x07
	WriteLast          Opcode = 0x08
	WriteOnly          Opcode = 0x0a
	ReadRequest        Opcode = 0x0c
	ReadResponseFirst  Opcode = 0x0d
	ReadResponseMiddle Opcode = 0x0e
	ReadResponseLast   Opcode = 0x0f
	ReadResponseOnly   Opcode = 0x10
)

// NAKRemoteAccess refuses a key, a range or a right.
const NAKRemoteAccess Syndrome = 0x62

// IsWrite reports whether o is one of the four opcodes of a WRITE.
func (o Opcode) IsWrite() bool { return o >= WriteFirst && o <= WriteLast || o == WriteOnly }

// IsReadResponse reports whether o is one of the four of a READ's response. All but the middle
// one have an AETH.
func (o Opcode) IsReadResponse() bool { return o >= ReadResponseFirst && o <= ReadResponseOnly }

// ReadResponseOpcode returns the opcode of a packet by its place in its response.
func ReadResponseOpcode(first, last bool) Opcode {
	switch {
	case first && last:
		return ReadResponseOnly
	case first:
		return ReadResponseFirst
	case last:
		return ReadResponseLast
	}
	return ReadResponseMiddle
}

// RETHSize is in bytes.
const RETHSize = 16

// RETH names the responder's memory, in a READ request and in the first packet of a WRITE.
type RETH struct {
	Address     uint64
	Key, Length uint32
}

// Append appends the header to b.
func (h RETH) Append(b []byte) []byte {
	be := binary.BigEndian
	return be.AppendUint64(be.AppendUint64(b, h.Address), uint64(h.Key)<<32|uint64(h.Length))
}

// ParseRETH reads the first RETHSize bytes of b.
func ParseRETH(b []byte) RETH {
	be := binary.BigEndian
	return RETH{be.Uint64(b), be.Uint32(b[8:]), be.Uint32(b[12:])}
}
