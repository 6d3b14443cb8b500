//go:build !portable

package softroce

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// platform holds the arguments of sendmsg and recvmsg, so that neither
// allocates. Both are raw system calls: they cannot block.
type platform struct {
	gso     bool
	iovecs  []unix.Iovec
	name    [unix.SizeofSockaddrInet6]byte
	control [16]uint64 // aligned for cmsghdr
}

func (s *socket) configure() error {
	// Forbidding fragmentation on an unconnected socket also makes the kernel
	// number each send's packets from 0, which the ICRC covers.
	required := [][3]int{
		{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
		{unix.IPPROTO_IP, unix.IP_TOS, ect0},
		{unix.IPPROTO_IP, unix.IP_RECVTOS, 1},
	}
	if s.addr.Addr().Is6() {
		required = [][3]int{
			{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
			{unix.IPPROTO_IPV6, unix.IPV6_TCLASS, ect0},
			{unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1},
			{unix.IPPROTO_IPV6, unix.IPV6_AUTOFLOWLABEL, 0},
		}
		// RDMA devices leave the UDP checksum at zero, since they have the ICRC.
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1) // soft peers get through without it
	}
	for _, option := range required {
		if err := unix.SetsockoptInt(s.fd, option[0], option[1], option[2]); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
	}

	if os.Getenv("VERBATIM_GSO") != "off" {
		s.gso = unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0) == nil
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1) // packets come singly without it
	}

	// The first of each pair needs CAP_NET_ADMIN; the second is clamped.
	for _, pair := range [][2]int{{unix.SO_RCVBUFFORCE, unix.SO_RCVBUF}, {unix.SO_SNDBUFFORCE, unix.SO_SNDBUF}} {
		if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, pair[0], wantBuffer) != nil {
			_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, pair[1], wantBuffer)
		}
	}
	size, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	s.backlog = cc.Bytes(size / 2) // the kernel keeps the rest for its own overhead
	return os.NewSyscallError("getsockopt", err)
}

func (s *socket) MaxSegments() int {
	if s.gso {
		return maxSegments
	}
	return 1
}

func (s *socket) Send(now cc.Time, b *Batch) error {
	if b.Path != 0 {
		return s.sendByPath(now, b)
	}
	if len(b.Pieces) == 1 && b.Size <= b.Segment && b.Class == ect0 {
		return s.sendPlain(b.Pieces[0], b.To)
	}
	s.iovecs = s.iovecs[:0]
	for _, piece := range b.Pieces {
		iovec := unix.Iovec{Base: unsafe.SliceData(piece)}
		iovec.SetLen(len(piece))
		s.iovecs = append(s.iovecs, iovec)
	}
	msg := unix.Msghdr{Name: &s.name[0], Namelen: s.putName(b.To), Iov: &s.iovecs[0]}
	msg.SetIovlen(len(s.iovecs))
	segmented := b.Size > b.Segment
	if control := s.putControl(b, segmented); len(control) > 0 {
		msg.Control = &control[0]
		msg.SetControllen(len(control))
	}
	_, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&msg)), 0)
	clear(s.iovecs)
	switch {
	case errno == 0:
		return nil
	case segmented && (errno == unix.EIO || errno == unix.EINVAL):
		// A device without checksum offload accepts the option and then fails
		// the send (udp_send_skb in net/ipv4/udp.c). A peer's address that cannot
		// be sent to fails too, and must not cost the others their offload.
		err := s.sendEach(now, b)
		s.gso = err != nil
		return err
	}
	return errno
}

// sendPlain spares the kernel the parsing of a message header.
func (s *socket) sendPlain(packet []byte, to netip.AddrPort) error {
	size := s.putName(to)
	_, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(packet))), uintptr(len(packet)),
		0, uintptr(unsafe.Pointer(&s.name)), uintptr(size))
	if errno != 0 {
		return errno
	}
	return nil
}

// sendEach sends a batch one packet at a time. Each then has identification 0,
// and needs the ICRC for that.
func (s *socket) sendEach(now cc.Time, b *Batch) error {
	var icrc roce.ICRC
	for packet := range slices.Chunk(b.Join(nil), b.Segment) {
		icrc.Seal(&roce.Envelope{Source: s.addr, Destination: b.To}, packet)
		one := Batch{To: b.To, Class: b.Class, Pieces: [][]byte{packet}, Segment: len(packet), Size: len(packet)}
		if err := s.Send(now, &one); err != nil {
			return err
		}
	}
	return nil
}

func (s *socket) Receive(cc.Time) (Datagrams, bool) {
	iovec := unix.Iovec{Base: &s.buffer[0]}
	iovec.SetLen(len(s.buffer))
	control := s.controlBytes()
	msg := unix.Msghdr{Name: &s.name[0], Namelen: uint32(len(s.name)), Iov: &iovec, Control: &control[0]}
	msg.SetIovlen(1)
	msg.SetControllen(len(control))
	n, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&msg)), 0)
	if errno != 0 {
		return Datagrams{}, false
	}
	d := Datagrams{From: s.getName(), Data: s.buffer[:n], Segment: int(n)}
	for control = control[:msg.Controllen]; len(control) >= unix.SizeofCmsghdr; {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		value := control[unix.SizeofCmsghdr:h.Len]
		switch {
		case h.Level == unix.IPPROTO_UDP && h.Type == unix.UDP_GRO:
			d.Segment = int(binary.NativeEndian.Uint32(value))
		case h.Level == unix.IPPROTO_IP && h.Type == unix.IP_TOS:
			d.Class = value[0]
		case h.Level == unix.IPPROTO_IPV6 && h.Type == unix.IPV6_TCLASS:
			d.Class = uint8(binary.NativeEndian.Uint32(value))
		}
		control = control[min(unix.CmsgSpace(len(value)), len(control)):]
	}
	return d, true
}

func (s *socket) controlBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s.control)), unsafe.Sizeof(s.control))
}

func (s *socket) putControl(b *Batch, segmented bool) []byte {
	control, n := s.controlBytes(), 0
	add := func(level, kind int32, size int) []byte {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[n]))
		h.Level, h.Type = level, kind
		h.SetLen(unix.CmsgLen(size))
		value := control[n+unix.SizeofCmsghdr:]
		n += unix.CmsgSpace(size)
		return value
	}
	if segmented {
		binary.NativeEndian.PutUint16(add(unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2), uint16(b.Segment))
	}
	switch {
	case b.Class == ect0: // the socket's default
	case s.addr.Addr().Is4():
		binary.NativeEndian.PutUint32(add(unix.IPPROTO_IP, unix.IP_TOS, 4), uint32(b.Class))
	default:
		binary.NativeEndian.PutUint32(add(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, 4), uint32(b.Class))
	}
	return control[:n]
}

// putName writes a sockaddr_in or a sockaddr_in6, and returns its size.
func (s *socket) putName(to netip.AddrPort) uint32 {
	binary.BigEndian.PutUint16(s.name[2:], to.Port())
	if to.Addr().Is4() {
		binary.NativeEndian.PutUint16(s.name[:], unix.AF_INET)
		*(*[4]byte)(s.name[4:]) = to.Addr().As4()
		return unix.SizeofSockaddrInet4
	}
	binary.NativeEndian.PutUint16(s.name[:], unix.AF_INET6)
	clear(s.name[4:8])
	*(*[16]byte)(s.name[8:]) = to.Addr().As16()
	binary.NativeEndian.PutUint32(s.name[24:], s.zone)
	return unix.SizeofSockaddrInet6
}

func (s *socket) getName() netip.AddrPort {
	port := binary.BigEndian.Uint16(s.name[2:])
	if s.addr.Addr().Is4() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s.name[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s.name[8:])), port)
}
