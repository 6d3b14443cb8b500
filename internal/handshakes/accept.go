package handshakes

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

// acceptRetry is the wait after running out of descriptors.
const acceptRetry = 50 * time.Millisecond

// Accept admits a listener's next connection, as Enter does. It outwaits a shortage of
// descriptors, and tells short of each failure.
func (l *Limiter) Accept(ctx context.Context, from net.Listener, short func(error)) (socket net.Conn, stay context.Context, leave func(), err error) {
	socket, err = from.Accept()
	for errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS) {
		short(err)
		time.Sleep(acceptRetry)
		socket, err = from.Accept()
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if stay, leave, err = l.Enter(ctx); err != nil {
		_ = socket.Close() // nothing was written to it
		return nil, nil, nil, err
	}
	return socket, stay, leave, nil
}
