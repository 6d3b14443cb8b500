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
func limitRetransmission(fd int, timeout time.Duration) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
	if timeout > 0 {
		// From Linux 6.15, this keeps the backoff from outlasting an outage by much.
		const maxRTO, most = 44, 120 * time.Second
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, maxRTO, int(min(max(timeout/8, time.Second), most).Milliseconds()))
	}
}

func stateOf(fd int) (s state) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return s
	}
	// A peer whose window is full answers each probe, however rare those have become.
	return state{heard: info.Segs_in, queued: info.Unacked > 0 || info.Notsent_bytes > 0, unanswered: info.Retransmits > 0 || info.Probes > 1}
}

func tuneLocal(fd int) {
	// Reno is the one controller that every kernel has, and allows to anyone.
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	// With a fixed SO_RCVBUF the kernel drops packets at times, and each costs 200 ms.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, 512<<10)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 128<<10)
}

// FlowOf returns what the kernel has counted of a socket's segments, or zeros.
func FlowOf(fd int) Flow {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return Flow{}
	}
	return Flow{
		RTT: time.Duration(info.Rtt) * time.Microsecond, MinRTT: time.Duration(info.Min_rtt) * time.Microsecond,
		Window: int64(info.Snd_cwnd) * int64(info.Snd_mss), Segments: info.Data_segs_out, Resent: info.Total_retrans,
		Spurious: info.Dsack_dups,
	}
}
