package softroce

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
)

// sendByPath sends a batch from the socket of its path, which is opened on first use.
// If that fails the path shares the device's own port, and so only its route.
func (s *socket) sendByPath(now cc.Time, b *Batch) error {
	path := b.Path
	for len(s.paths) < int(path) {
		s.paths = append(s.paths, nil)
	}
	from := &s.paths[path-1]
	if *from == nil {
		*from = s.openPath()
	}
	b.Path = 0
	err := (*from).Send(now, b)
	b.Path = path
	return err
}

func (s *socket) openPath() *socket {
	p := &socket{addr: netip.AddrPortFrom(s.addr.Addr(), 0), zone: s.zone}
	if p.open() != nil {
		return s
	}
	_ = unix.SetsockoptInt(p.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1) // nobody reads what strangers send here
	return p
}

func (s *socket) closePaths() {
	for _, p := range s.paths {
		if p != nil && p != s {
			_ = p.Close() // it holds nothing that could be lost
		}
	}
	s.paths = nil
}
