package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/internal/spin"
)

// The TCP floor is a bare socket on which both ends spin. The client says once how long
// its messages are, and then writes them with no framing. The server reads each into the
// same buffer, and answers it.

// socketSpins is how many empty reads the server makes before it parks.
const socketSpins = 1 << 14

func serveSocket(ctx context.Context, cfg Config, address string, listening func(string)) error {
	return serveConns(ctx, address, listening, func(conn net.Conn) {
		defer conn.Close()
		_ = answerSocket(conn.(*net.TCPConn), cfg.maxMessage()) // the client reports a failure
	})
}

func answerSocket(conn *net.TCPConn, limit int) error {
	var size uint32
	if err := binary.Read(conn, binary.LittleEndian, &size); err != nil {
		return err
	}
	if size == 0 || int64(size) > int64(limit) {
		return errors.New("the size is out of range")
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	message, at := make([]byte, size), 0
	parkErr := raw.Read(func(fd uintptr) (done bool) {
		for idle := 0; idle < socketSpins && err == nil; idle++ {
			var n int
			n, err = tryRead(fd, message[at:])
			if n > 0 {
				idle, at = 0, at+n
			}
			if at == len(message) {
				at = 0
				_, err = conn.Write(reply)
			}
		}
		return err != nil
	})
	return errors.Join(err, parkErr)
}

// tryRead does not wait.
func tryRead(fd uintptr, p []byte) (int, error) {
	n, err := syscall.Read(int(fd), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return unlessBusy(n, err)
}

func unlessBusy(n int, err error) (int, error) {
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
		return 0, nil
	}
	return max(n, 0), err
}

type socketClient struct{ *net.TCPConn }

func dialSocket(ctx context.Context, cfg Config) (client, error) {
	conn, err := dialTuned(ctx, cfg.Target)
	if err != nil {
		return nil, err
	}
	if err := binary.Write(conn, binary.LittleEndian, uint32(max(cfg.Size, 1))); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return socketClient{conn.(*net.TCPConn)}, nil
}

func (c socketClient) run(_ context.Context, payload []byte, r *recorder) {
	if len(payload) == 0 {
		payload = []byte{0} // a stream of bytes has no empty message
	}
	raw, err := c.SyscallConn()
	var starts ring.Queue[time.Duration]
	answers := make([]byte, r.callers*DefaultReplySize)
	var unsent []byte // of the latest message
	answered := 0     // bytes of the oldest answer
	more := func() bool { return r.calls == 0 || !r.done() }
	step := func(fd uintptr) {
		if len(unsent) == 0 && starts.Len() < r.callers && more() {
			starts.Push(spin.Now())
			unsent = payload
		}
		var n int
		if len(unsent) > 0 {
			n, err = unlessBusy(syscall.Write(int(fd), unsent))
			unsent = unsent[n:]
		}
		if err != nil {
			return
		}
		n, err = tryRead(fd, answers)
		for answered += n; answered >= DefaultReplySize && starts.Len() > 0; answered -= DefaultReplySize {
			r.add(spin.Now()-starts.Pop(), nil)
		}
	}
	for err == nil && (starts.Len() > 0 || more()) {
		if closed := raw.Control(step); closed != nil {
			err = closed
		}
	}
	if err != nil {
		r.add(0, err)
	}
}

func (socketClient) describe(*Result) {}
