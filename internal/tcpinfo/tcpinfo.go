// Package tcpinfo tunes the TCP connection that sets a connection up, and reads
// from it what the kernel knows of the path.
package tcpinfo

import (
	"net"
	"net/netip"
	"time"
)

// What is assumed of a path when the kernel does not say.
const (
	defaultMTU = 1500
	defaultRTT = time.Millisecond
)

// DefaultTimeout is how long a peer's machine may be silent.
const DefaultTimeout = 20 * time.Second

// Path describes the route to a peer.
type Path struct {
	// Local and Peer are not valid if the connection is not over IP.
	Local, Peer         netip.Addr
	LocalPort, PeerPort uint16
	// MTU is the size of the largest IP packet.
	MTU int
	RTT time.Duration
}

// A Flow is what one end of a connection has sent. Its counts wrap round.
type Flow struct {
	RTT, MinRTT      time.Duration
	Window           int64
	Segments, Resent uint32
	// Spurious counts the resent segments that the peer has reported as duplicates (DSACK, RFC 2883).
	Spurious uint32
}

// OnOneMachine reports whether both ends have addresses of this machine.
func (p Path) OnOneMachine() bool {
	return p.Local.IsValid() && (p.Local == p.Peer || p.Local.IsLoopback() && p.Peer.IsLoopback())
}

// Of returns the path of conn.
func Of(conn net.Conn) Path {
	path := Path{MTU: defaultMTU, RTT: defaultRTT}
	path.Local, path.LocalPort = addrOf(conn.LocalAddr())
	path.Peer, path.PeerPort = addrOf(conn.RemoteAddr())
	control(conn, path.measure)
	return path
}

// WatchPeer makes conn fail when the peer's machine has been silent for the timeout. Its
// kernel answers for a process that is merely busy or paused.
func WatchPeer(conn net.Conn, timeout time.Duration) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// An idle peer was last heard up to idle before it fell silent, which must not count.
		idle, interval := max(timeout/10, time.Second), max(timeout/20, time.Second)
		// Without these the connection works, and only notices a loss later.
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: idle, Interval: interval, Count: max(int(timeout/interval), 1)})
		control(conn, func(fd int) { limitRetransmission(fd, timeout+idle) })
	}
}

// TuneLocal gives conn short queues and no pacing, if it stays on this machine. The timers of a
// controller such as BBR would take a tenth of a core, and long queues only delay small calls.
func TuneLocal(conn net.Conn) {
	const undelayed = 500 * time.Microsecond // a test may have made loopback a long path
	if p := Of(conn); p.OnOneMachine() && p.RTT < undelayed {
		control(conn, tuneLocal)
	}
}

// IP returns the IP address in addr, which is not valid unless that is TCP's.
func IP(addr net.Addr) netip.Addr {
	ip, _ := addrOf(addr)
	return ip
}

func addrOf(addr net.Addr) (netip.Addr, uint16) {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap(), uint16(tcp.Port)
	}
	return netip.Addr{}, 0
}

func control(conn net.Conn, f func(fd int)) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // a closed connection fails its next use
		}
	}
}
