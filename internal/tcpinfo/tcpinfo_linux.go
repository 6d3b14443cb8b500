package tcpinfo

import (
	"time"

	"golang.org/x/sys/unix"
)

func (p *Path) measure(fd int) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return
	}
	if info.Pmtu > 0 {
		p.MTU = int(info.Pmtu)
	}
	if info.Rtt > 0 {
		p.RTT = time.Duration(info.Rtt) * time.Microsecond
	}
}

// limitRetransmission covers what keep-alive does not: a peer that vanishes
// while data is unacknowledged.
func limitRetransmission(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadAfter.Milliseconds()))
}
