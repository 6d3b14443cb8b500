package interop

import (
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/mem"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	// maxChunk is the most that one message carries.
	maxChunk = 256 << 10
	// readAhead is how many messages wait for Read, beyond the stream's window.
	readAhead = 4
)

// A netConn is a stream of bytes over a stream of messages. An empty message ends
// one direction, and the end of the call both.
//
// A stream's methods can be interrupted only by ending the call, so sendAll and
// receiveAll make those calls, and Read and Write wait on channels.
type netConn struct {
	stream messageStream
	info   transports.Info
	// afterClose, if set, is the rest of Close.
	afterClose func()

	closing atomic.Bool
	closed  chan struct{}
	// broken is closed when the call has ended; cause is then set, unless it ended well.
	broken chan struct{}
	cause  error

	readMu       sync.Mutex
	received     chan []byte
	unread       []byte
	readErr      error // it follows received
	readDeadline deadline

	writeMu       sync.Mutex
	toSend        chan encoded
	writeClosed   chan struct{}
	closeWrite    func()
	writeDeadline deadline
}

func newNetConn(stream messageStream, info transports.Info) *netConn {
	c := &netConn{
		stream: stream, info: info, closed: make(chan struct{}), broken: make(chan struct{}),
		received: make(chan []byte, readAhead), toSend: make(chan encoded), writeClosed: make(chan struct{}),
	}
	c.closeWrite = sync.OnceFunc(func() { close(c.writeClosed) })
	return c
}

// receiveAll runs until the call ends. After Close it drops what arrives.
func (c *netConn) receiveAll() {
	defer close(c.broken)
	endReads := sync.OnceFunc(func() {
		c.readErr = c.cause
		close(c.received)
	})
	defer endReads()
	for open := true; ; {
		var data undecoded
		switch err := c.stream.RecvMsg(&data); {
		case err == io.EOF: //nolint:errorlint // it is never wrapped
			return
		case err != nil:
			c.cause = err
			return
		case len(data) == 0:
			open = false
			endReads()
		case open:
			select {
			case c.received <- data:
			case <-c.closed:
			}
		}
	}
}

// sendAll runs until either end closes.
func (c *netConn) sendAll() {
	defer c.closeWrite()
	for toSend, writeClosed := c.toSend, c.writeClosed; ; {
		var data encoded
		select {
		case data = <-toSend:
		case <-writeClosed:
			toSend, writeClosed = nil, nil
		case <-c.closed:
			return
		case <-c.broken:
			return
		}
		if c.stream.SendMsg(data) != nil {
			return // the call has ended, as receiveAll will find
		}
	}
}

func (c *netConn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	expired := c.readDeadline.expired()
	if err := c.refusal(expired); err != nil {
		return 0, c.opError("read", err)
	}
	if len(c.unread) == 0 && len(p) > 0 {
		var open bool
		select {
		case c.unread, open = <-c.received:
		case <-c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case <-expired:
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		}
		if !open && c.readErr != nil {
			return 0, c.opError("read", c.readErr)
		} else if !open {
			return 0, io.EOF
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *netConn) Write(p []byte) (n int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for {
		expired := c.writeDeadline.expired()
		switch err := c.refusal(expired); {
		case err != nil:
			return n, c.opError("write", err)
		case isClosed(c.broken):
			return n, c.opError("write", cmp.Or[error](c.cause, syscall.EPIPE))
		case isClosed(c.writeClosed):
			return n, c.opError("write", syscall.EPIPE)
		case len(p) == 0:
			return 0, nil
		}
		size := min(len(p)-n, maxChunk)
		chunk := mem.Copy(p[n:n+size], copies)
		select {
		case c.toSend <- encoded{chunk}:
			if n += size; n == len(p) {
				return n, nil
			}
			continue
		case <-c.closed:
		case <-expired:
		case <-c.broken:
		case <-c.writeClosed:
		}
		chunk.Free()
	}
}

func (c *netConn) refusal(expired <-chan struct{}) error {
	if isClosed(c.closed) {
		return net.ErrClosed
	} else if isClosed(expired) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *netConn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: c.info.Transport, Source: c.info.Local, Addr: c.info.Peer, Err: err}
}

// CloseWrite has the peer read io.EOF after what has been written.
func (c *netConn) CloseWrite() error {
	if isClosed(c.closed) {
		return c.opError("close", net.ErrClosed)
	}
	c.closeWrite()
	return nil
}

func (c *netConn) Close() error {
	if c.closing.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	if close(c.closed); c.afterClose != nil {
		c.afterClose()
	}
	return nil
}

func (c *netConn) LocalAddr() net.Addr  { return c.info.Local }
func (c *netConn) RemoteAddr() net.Addr { return c.info.Peer }

func (c *netConn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readDeadline) }
func (c *netConn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *netConn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

func (c *netConn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	if isClosed(c.closed) {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}
