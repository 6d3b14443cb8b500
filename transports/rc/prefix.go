package rc

import (
	"encoding/binary"
	"math"
)

// A record starts with prefixMagic, the credits that it returns, and 8 bytes of ones, whose
// first bit is cleared to ask for a probe.
// Wireshark takes a SEND for broken RPC over RDMA (RFC 8166) if it has 12 bytes or less,
// or one of that protocol's types, such as 0, in the next 4. So between soft devices, whose
// packets are captured, a chunk has a prefix too, since it could start with anything.
const (
	prefixSize  = 16
	prefixMagic = 0x32_43_52_56 // "VRC2"
	maxCredits  = math.MaxUint16
)

// credits count the receives that are posted on each queue pair.
type credits struct {
	records, chunks int
	// probe says that the receive of a probe comes before those of the chunks.
	probe bool
}

var plainPrefix = appendPrefix(nil, credits{})

func appendPrefix(b []byte, c credits) []byte {
	b = binary.LittleEndian.AppendUint64(b, prefixMagic|uint64(c.records)<<32|uint64(c.chunks)<<48)
	if c.probe {
		return binary.LittleEndian.AppendUint64(b, math.MaxUint64-1)
	}
	return binary.LittleEndian.AppendUint64(b, math.MaxUint64)
}

func parsePrefix(b []byte) (c credits, ok bool) {
	if len(b) < prefixSize {
		return c, false
	}
	word := binary.LittleEndian.Uint64(b)
	return credits{int(uint16(word >> 32)), int(word >> 48), b[8]&1 == 0}, uint32(word) == prefixMagic
}
