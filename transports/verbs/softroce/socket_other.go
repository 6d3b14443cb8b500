//go:build !linux || portable

package softroce

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
)

// platform is small: without Linux's offloads there is a system call for each
// packet, and no ECN.
type platform struct{ joined []byte }

func (s *socket) configure() error {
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

func (s *socket) Send(_ cc.Time, b *Batch) error {
	s.joined = b.Join(s.joined[:0])
	for packet := range slices.Chunk(s.joined, b.Segment) {
		if err := unix.Sendto(s.fd, packet, 0, s.sockaddr(b.To)); err != nil {
			return err
		}
	}
	return nil
}

func (s *socket) Receive(cc.Time) (Datagrams, bool) {
	n, from, err := unix.Recvfrom(s.fd, s.buffer, 0)
	if err != nil {
		return Datagrams{}, false
	}
	return Datagrams{From: addrOf(from), Data: s.buffer[:n], Segment: n}, true
}
