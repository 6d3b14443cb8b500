package interop

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// Close and CloseWrite wait this long for a peer that does not answer. They ignore the
// write deadline, which package tls sets in the past before it closes.
const (
	confirmTimeout = 30 * time.Second
	// If no data is at stake, Close returns after idleCloseWait, and the rest goes on without it.
	idleCloseWait = time.Second
)

var errNoAnswer = fmt.Errorf("the peer has not answered, or not accepted the connection, in time: %w", os.ErrDeadlineExceeded)

// A netConn is a stream of bytes over a stream of frames.
//
// A stream's methods can be interrupted only by ending the call, so sendAll and
// receiveAll make those calls, and Read and Write wait on channels.
type netConn struct {
	stream  messageStream
	info    transports.Info
	dialled bool
	// The call ends with life, and life with the call.
	life context.Context
	end  context.CancelCauseFunc

	// These are closed by Close, by CloseWrite, by the peer's Close, and by its answer
	// to CloseWrite. closed is closed under mu.
	closed, writeClosed, peerClosed, endConfirmed chan struct{}
	closeWrite, notePeerClosed, confirmEnd        func()

	readable, writable, frameDue chan struct{}
	toSend                       chan *mem.Buffer

	readMu       sync.Mutex
	readDeadline deadline

	writeMu       sync.Mutex
	written       int64
	writeDeadline deadline

	mu     sync.Mutex
	due    [frameKinds]bool
	unread [][]byte
	atEOF  bool
	// Of the peer's bytes: reported <= read <= received.
	reported, read, received int64
	// Of ours: those that the peer has read, and those that it is known to have.
	peerRead, confirmed int64
}

func newNetConn(stream messageStream, info transports.Info, dialled bool) *netConn {
	c := &netConn{
		stream: stream, info: info, dialled: dialled, closed: make(chan struct{}), toSend: make(chan *mem.Buffer),
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1), frameDue: make(chan struct{}, 1),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.writeClosed, c.closeWrite = newEvent()
	c.peerClosed, c.notePeerClosed = newEvent()
	c.endConfirmed, c.confirmEnd = newEvent()
	return c
}

func newEvent() (happened chan struct{}, fire func()) {
	happened = make(chan struct{})
	return happened, sync.OnceFunc(func() { close(happened) })
}

func (c *netConn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	for {
		expired, ended := c.readDeadline.expired(), c.life.Err() != nil
		if err := c.refusal(expired); err != nil {
			return 0, c.opError("read", err)
		}
		// The peer's Close shows only when the call has ended, so that a program
		// which exits at EOF has confirmed what it got.
		switch n, atEOF := c.take(p); {
		case n > 0 || len(p) == 0:
			return n, nil
		case atEOF, ended && channel.Closed(c.peerClosed):
			return 0, io.EOF
		case ended:
			return 0, c.opError("read", c.cause())
		}
		select {
		case <-c.readable:
		case <-c.life.Done():
		case <-c.closed:
		case <-expired:
		}
	}
}

// take moves waiting data to p. With none, it says whether the peer's has ended.
func (c *netConn) take(p []byte) (n int, atEOF bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unread) == 0 {
		return 0, c.atEOF && !channel.Closed(c.closed)
	}
	n = copy(p, c.unread[0])
	c.unread[0] = c.unread[0][n:]
	if len(c.unread[0]) == 0 {
		c.unread[0] = nil
		c.unread = c.unread[1:]
	}
	c.read += int64(n)
	if c.read-c.reported >= netWindow/4 {
		c.reported = c.read
		c.schedule(frameRead)
	}
	return n, false
}

func (c *netConn) Write(p []byte) (n int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for {
		expired := c.writeDeadline.expired()
		switch err := c.refusal(expired); {
		case err != nil:
			return n, c.opError("write", err)
		case channel.Closed(c.writeClosed) || channel.Closed(c.peerClosed):
			return n, c.opError("write", syscall.EPIPE)
		case c.life.Err() != nil:
			return n, c.opError("write", c.cause())
		case len(p) == 0:
			return 0, nil
		}
		n += c.offer(p[n:], expired)
		if n == len(p) {
			return n, nil
		}
	}
}

// offer gives sendAll the start of p and returns its length, or returns 0 when Write
// should look again.
func (c *netConn) offer(p []byte, expired <-chan struct{}) int {
	c.mu.Lock()
	size := min(int64(len(p)), maxFrame-1, c.peerRead+netWindow-c.written)
	c.mu.Unlock()
	var toSend chan *mem.Buffer
	var message *mem.Buffer
	writable := c.writable
	if size > 0 {
		toSend, message, writable = c.toSend, newFrame(frameData, p[:size]), nil
	}
	select {
	case toSend <- message:
		c.written += size
		return int(size)
	case <-writable:
	case <-expired:
	case <-c.writeClosed:
	case <-c.peerClosed:
	case <-c.life.Done():
	}
	message.Release()
	return 0
}

func (c *netConn) refusal(expired <-chan struct{}) error {
	if channel.Closed(c.closed) {
		return net.ErrClosed
	} else if channel.Closed(expired) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *netConn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: c.info.Transport, Source: c.info.Local, Addr: c.info.Peer, Err: err}
}

// CloseWrite has the peer read io.EOF after what has been written, and waits until the
// peer's process has all of that.
func (c *netConn) CloseWrite() error {
	if channel.Closed(c.closed) {
		return c.opError("close", net.ErrClosed)
	}
	written := c.finishWriting(frameEnd)
	if written > 0 {
		select {
		case <-c.endConfirmed:
		case <-c.life.Done():
		case <-time.After(confirmTimeout):
			c.end(errNoAnswer)
		}
	}
	return c.checkConfirmed(written)
}

// Close waits until the peer's process has all that was written.
func (c *netConn) Close() error {
	c.mu.Lock()
	again := channel.Closed(c.closed)
	if !again {
		close(c.closed)
		c.unread = nil
	}
	c.mu.Unlock()
	if again {
		return c.opError("close", net.ErrClosed)
	}
	last := frameClosing
	if c.dialled {
		last = frameClosed
	}
	written := c.finishWriting(last)
	timer := time.AfterFunc(confirmTimeout, func() { c.end(errNoAnswer) })
	context.AfterFunc(c.life, func() { timer.Stop() })
	var enough <-chan time.Time
	if c.unconfirmed(written) <= 0 {
		enough = time.After(idleCloseWait)
	}
	select {
	case <-c.life.Done():
	case <-enough:
	}
	return c.checkConfirmed(written)
}

// finishWriting ends any Write, has last sent after its data, and returns the count of
// all that was written.
func (c *netConn) finishWriting(last frame) int64 {
	c.closeWrite()
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.schedule(last)
	return c.written
}

func (c *netConn) unconfirmed(written int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return written - c.confirmed
}

func (c *netConn) checkConfirmed(written int64) error {
	if n := c.unconfirmed(written); n > 0 {
		return c.opError("close", fmt.Errorf("the last %d bytes that were written may be lost: %w", n, c.cause()))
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
	if channel.Closed(c.closed) {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}
