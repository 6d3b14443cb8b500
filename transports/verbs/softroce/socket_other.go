//go:build !linux || portable

package softroce

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
)

// platform does without Linux's offloads: there is a system call for each packet.
type platform struct {
	joined []byte
	// class is what the socket is set to send.
	class   uint8
	control [64]byte
}

// classOptions names the socket options that set the traffic class and show it.
func (s *socket) classOptions() (level, set, show int) {
	if s.addr.Addr().Is4() {
		return unix.IPPROTO_IP, unix.IP_TOS, unix.IP_RECVTOS
	}
	return unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_RECVTCLASS
}

func (s *socket) configure() error {
	level, _, show := s.classOptions()
	_ = unix.SetsockoptInt(s.fd, level, show, 1) // ECN marks go unseen without it
	for _, option := range []int{unix.SO_SNDBUF, unix.SO_RCVBUF} {
		// BSD refuses a size over its limit, where Linux clamps it.
		size := wantBuffer
		for size > maxDatagram && unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, option, size) != nil {
			size /= 2
		}
	}
	size, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	s.backlog = cc.Bytes(size / 3)
	return err
}

func (s *socket) MaxSegments() int { return 1 }

func (s *socket) Send(now cc.Time, b *Batch) error {
	if b.Path != 0 {
		return s.sendByPath(now, b)
	}
	if b.Class != s.class {
		level, set, _ := s.classOptions()
		_ = unix.SetsockoptInt(s.fd, level, set, int(b.Class)) // better the wrong class than no packet
		s.class = b.Class
	}
	s.joined = b.Join(s.joined[:0])
	for packet := range slices.Chunk(s.joined, b.Segment) {
		if err := unix.Sendto(s.fd, packet, 0, s.sockaddr(b.To)); err != nil {
			return err
		}
	}
	return nil
}

func (s *socket) Receive(cc.Time) (Datagrams, bool) {
	n, controlSize, _, from, err := unix.Recvmsg(s.fd, s.buffer, s.control[:], 0)
	if err != nil {
		return Datagrams{}, false
	}
	d := Datagrams{From: addrOf(from), Data: s.buffer[:n], Segment: n}
	// The class is the one control message asked for: a byte, or on IPv6 an int.
	messages, _ := unix.ParseSocketControlMessage(s.control[:controlSize])
	for _, m := range messages {
		switch len(m.Data) {
		case 1:
			d.Class = m.Data[0]
		case 4:
			d.Class = uint8(binary.NativeEndian.Uint32(m.Data))
		}
	}
	return d, true
}
