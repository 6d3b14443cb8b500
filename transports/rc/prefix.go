package rc

import (
	"encoding/binary"
	"math"
)

// Every SEND starts with prefixMagic, the number of eager credits that it returns,
// and 8 bytes of ones. Wireshark takes a SEND for broken RPC over RDMA (RFC 8166)
// if it has 12 bytes or less, or one of that protocol's types, such as 0, in the
// next 4. So a chunk, which could start with anything, has a prefix too.
const (
	prefixSize  = 16
	prefixMagic = 0x31_43_52_56 // "VRC1"
)

var chunkPrefix = appendPrefix(nil, 0)

func appendPrefix(b []byte, credits int) []byte {
	b = binary.LittleEndian.AppendUint64(b, prefixMagic|uint64(credits)<<32)
	return binary.LittleEndian.AppendUint64(b, math.MaxUint64)
}
