package interop

import (
	"cmp"
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// peek waits for a connection's first byte, and returns a connection from which
// that has yet to be read. For TCP it is the same one: transports need its socket.
func peek(conn net.Conn) (unread net.Conn, first byte, err error) {
	var b [1]byte
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		_, err := io.ReadFull(conn, b[:])
		return &prefixed{conn, b[:]}, b[0], err
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	var n int
	var readErr error
	err = raw.Read(func(fd uintptr) (done bool) {
		for readErr = unix.EINTR; errors.Is(readErr, unix.EINTR); {
			n, _, readErr = unix.Recvfrom(int(fd), b[:], unix.MSG_PEEK)
		}
		return !errors.Is(readErr, unix.EAGAIN)
	})
	err = cmp.Or(err, readErr)
	if err == nil && n == 0 {
		err = io.EOF
	}
	return conn, b[0], err
}

// A prefixed is a connection with bytes put back.
type prefixed struct {
	net.Conn
	prefix []byte
}

func (c *prefixed) Read(p []byte) (int, error) {
	if len(c.prefix) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.prefix)
	c.prefix = c.prefix[n:]
	return n, nil
}
