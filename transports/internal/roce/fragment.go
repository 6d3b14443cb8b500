package roce

import "encoding/binary"

// PacketFragment carries a part of a packet, between two soft devices whose path has become
// too narrow for it. Its PSN counts such packets, and its queue pair is theirs.
const PacketFragment Opcode = 0xda

// FragmentSize is that of a Fragment, in bytes.
const FragmentSize = 4

// Fragment follows the BTH of a fragment. All those of a packet have the same length,
// and the last is filled up with zeros.
type Fragment struct {
	Index, Count uint8
	// Size is that of the whole packet.
	Size uint16
}

// Append appends the header to b.
func (h Fragment) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint16(append(b, h.Index, h.Count), h.Size)
}

// ParseFragment reads the first FragmentSize bytes of b.
func ParseFragment(b []byte) Fragment { return Fragment{b[0], b[1], binary.BigEndian.Uint16(b[2:])} }
