package verbs

import (
	"github.com/verbatim-rpc/verbatim/cc"
)

const (
	minWindow = 16 << 10
	// MaxWindow bounds the bytes that a flow has in flight.
	MaxWindow = 2 << 20
	// MaxPaced takes its place between two soft devices, while the flow is paced.
	MaxPaced = 16 << 20
	// AmpleMemlock is the limit on locked memory from which connections take all they would like.
	AmpleMemlock = 64 << 20
)

// Window is the most that a flow may have in flight to or from a device with this
// backlog. A backlog of 0 sets no bound.
func Window(backlog cc.Bytes) cc.Bytes {
	if backlog <= 0 {
		return MaxWindow
	}
	return min(max(backlog/2, minWindow), MaxWindow)
}
