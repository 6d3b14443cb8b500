package softroce

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/ipgroup"
)

const (
	// maxDatagram is the most that one send or receive holds.
	maxDatagram = 65507
	// wantBuffer is asked of the kernel, which may grant less.
	wantBuffer = 8 << 20
)

// socket is a Wire over UDP. It stays out of Go's netpoller, which would wake a
// thread for packets that a spinning goroutine is about to read.
type socket struct {
	fd      int
	addr    netip.AddrPort // without a zone
	zone    uint32
	backlog cc.Bytes
	buffer  []byte
	// paths has the sockets of the paths from 1 on, as far as they were used.
	paths []*socket
	platform
}

// Listen opens a UDP socket for a device. The address must be one of this
// machine's, not a wildcard, since the ICRC covers it. Port 0 picks a free one.
func Listen(addr netip.AddrPort) (Wire, error) {
	s, err := listen(addr)
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("UDP port %v is taken, by another process or by a kernel RDMA device: %w", addr, err)
	case err != nil:
		return nil, fmt.Errorf("open a UDP socket on %v: %w", addr, err)
	}
	return s, nil
}

func listen(addr netip.AddrPort) (*socket, error) {
	ip := addr.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		return nil, errors.New("the address must name one interface")
	}
	s := &socket{addr: netip.AddrPortFrom(ip.WithZone(""), addr.Port()), buffer: make([]byte, 1<<16)}
	if ip.Zone() != "" {
		link, err := net.InterfaceByName(ip.Zone())
		if err != nil {
			return nil, err
		}
		s.zone = uint32(link.Index)
	}
	if err := s.open(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *socket) open() error {
	family := unix.AF_INET6
	if s.addr.Addr().Is4() {
		family = unix.AF_INET
	}
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	s.fd = fd
	if err := s.bind(); err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

func (s *socket) bind() error {
	if s.addr.Addr().IsMulticast() {
		// Every member of the group on this machine binds to it.
		if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
	} else {
		_ = ipgroup.SendFrom(s.fd, s.addr.Addr()) // a group's probe finds out
	}
	if err := errors.Join(unix.SetNonblock(s.fd, true), unix.Bind(s.fd, s.sockaddr(s.addr))); err != nil {
		return err
	}
	bound, err := unix.Getsockname(s.fd)
	if err != nil {
		return err
	}
	s.addr = addrOf(bound)
	return s.configure()
}

func (s *socket) sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port()), ZoneId: s.zone}
}

func addrOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func (s *socket) Addr() netip.AddrPort { return s.addr }
func (s *socket) Backlog() cc.Bytes    { return s.backlog }
func (s *socket) Descriptors() []int   { return []int{s.fd} }
func (s *socket) Deadline() cc.Time    { return cc.Never }

// Close forgets the descriptor, which may soon be another file's.
func (s *socket) Close() error {
	s.closePaths()
	fd := s.fd
	s.fd = -1
	return unix.Close(fd)
}
