package rdma

import (
	"math/bits"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

const (
	minMTU = 256
	// packetOverhead is IPv6, UDP, the longest transport headers and the ICRC.
	packetOverhead = 40 + 8 + 40 + 4
)

// MTUOf returns the largest RoCE MTU that a path carries.
func MTUOf(path tcpinfo.Path) int { return floorPowerOfTwo(max(path.MTU-packetOverhead, minMTU)) }

func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }
