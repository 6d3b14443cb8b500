package doctor

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// UDP describes the socket that a soft device of this process gets.
type UDP struct {
	// Error says why there is none. The fields below are then empty.
	Error string `json:"error,omitempty"`
	// The buffers' sizes are as the kernel reports them, its overhead included.
	ReceiveBuffer cc.Bytes `json:"receive_buffer"`
	SendBuffer    cc.Bytes `json:"send_buffer"`
	// Window is the most that a flow may have in flight.
	Window cc.Bytes `json:"window"`
	// GSO and GRO say whether one system call can move many packets.
	GSO bool `json:"gso"`
	GRO bool `json:"gro"`
	// Errors holds those of the system's UDP error counters that are not zero.
	// They count every program's packets.
	Errors map[string]uint64 `json:"errors,omitempty"`
}

func examineUDP() UDP {
	wire, err := softroce.Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		return UDP{Error: err.Error()}
	}
	defer wire.Close()
	fd := wire.Descriptors()[0]
	return UDP{
		ReceiveBuffer: cc.Bytes(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)),
		SendBuffer:    cc.Bytes(option(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)),
		Window:        verbs.Window(wire.Backlog()),
		GSO:           wire.MaxSegments() > 1,
		GRO:           hasGRO(fd),
		Errors:        udpErrors(),
	}
}

// option returns a socket option, or 0 if the kernel does not know it.
func option(fd, level, name int) int {
	value, _ := unix.GetsockoptInt(fd, level, name)
	return value
}
