package rdma

import (
	"math/bits"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

const (
	minMTU = 256
	// packetOverhead is IPv6, UDP, the longest transport headers and the ICRC.
	packetOverhead = 40 + 8 + 24 + 4
	minWindow      = 16 << 10
	// MaxWindow bounds the bytes that a flow has in flight.
	MaxWindow = 2 << 20
)

// Window is the most that a flow may have in flight to or from a device with this
// backlog. A backlog of 0 sets no bound.
func Window(backlog cc.Bytes) cc.Bytes {
	if backlog <= 0 {
		return MaxWindow
	}
	return min(max(backlog/2, minWindow), MaxWindow)
}

// MTUOf returns the largest RoCE MTU that a path carries.
func MTUOf(path tcpinfo.Path) int { return floorPowerOfTwo(max(path.MTU-packetOverhead, minMTU)) }

func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }
