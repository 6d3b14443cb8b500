//go:build !linux

package tcpinfo

import (
	"time"

	"golang.org/x/sys/unix"
)

func (p *Path) measure(fd int) {
	const headers = 40 // TCP and IPv4, without options
	if segment, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG); err == nil && segment > 0 {
		p.MTU = segment + headers
	}
}

func limitRetransmission(int, time.Duration) {}

func stateOf(int) state { return state{} }

func tuneLocal(int) {}

// FlowOf returns zeros, since the kernel does not say.
func FlowOf(int) Flow { return Flow{} }
