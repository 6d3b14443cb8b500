package tcp

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relayLinger is how long a relay may go on writing after its connection ends.
const relayLinger = time.Second

// takeSocket returns a non-blocking descriptor that carries conn's bytes, and
// takes conn over. The descriptor is not in Go's netpoller.
func takeSocket(conn net.Conn) (int, error) {
	switch conn := conn.(type) {
	case *net.TCPConn:
		return detach(conn)
	case *net.UnixConn:
		return detach(conn)
	}
	return relay(conn)
}

func detach(conn interface {
	io.Closer
	syscall.Conn
},
) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, os.NewSyscallError("dup", dupErr)); err != nil {
		return 0, err
	}
	_ = conn.Close() // the copy keeps the socket open
	return fd, nil
}

// relay serves a wrapped or in-memory connection, whose bytes only its own
// methods can reach, by copying them through a socket pair.
func relay(conn net.Conn) (int, error) {
	if err := conn.SetDeadline(time.Time{}); err != nil {
		return 0, err
	}
	syscall.ForkLock.RLock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	if err := errors.Join(unix.SetNonblock(pair[0], true), unix.SetNonblock(pair[1], true)); err != nil {
		return 0, errors.Join(err, unix.Close(pair[0]), unix.Close(pair[1]))
	}
	far := os.NewFile(uintptr(pair[1]), "relay")
	pipe := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from) // the link sees the end, and reports it
		_, _ = far.Close(), conn.Close()
	}
	go pipe(far, conn)
	go pipe(conn, far)
	return pair[0], nil
}
