package interop

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/channel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A frame is the first byte of a netConn's message. Data follows frameData, and a
// little-endian 64-bit count of bytes follows any other. Frames that are due together
// leave in this order.
type frame byte

const (
	frameData frame = iota
	// frameRead counts what Read has returned. Its peer may send a netWindow beyond that.
	frameRead
	// frameReceived answers frameEnd, and counts what has arrived.
	frameReceived
	// frameEnd says that no data follows.
	frameEnd
	// frameClosing is the listening end's Close. The dialling end answers with frameClosed.
	frameClosing
	// frameClosed is an end's last, and counts what it has kept. The dialling end always
	// sends it first and hangs up on the answer, so each end knows when the other has it.
	frameClosed
	frameKinds
)

const (
	// maxFrame is the size of the largest message.
	maxFrame = 256 << 10
	// netWindow bounds what waits for Read. Since there is room for all that may be
	// sent, an end always takes its messages, and Close never waits for a slow reader.
	netWindow = 2 << 20
	// Pieces of data are joined up to this size, so that tiny ones cost little memory.
	smallPiece = 4 << 10
)

var errPeerClosed = errors.New("the peer closed the connection")

func newFrame(f frame, data []byte) *mem.Buffer {
	buffer := mem.Get(1 + len(data))
	buffer.Bytes()[0] = byte(f)
	copy(buffer.Bytes()[1:], data)
	return buffer
}

// schedule has sendAll send a frame. It is called under mu.
func (c *netConn) schedule(f frame) {
	c.due[f] = true
	notify(c.frameDue)
}

// nextFrame returns a frame that is due, with its count.
func (c *netConn) nextFrame() (f frame, count int64, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.due[:], true)
	if i < 0 {
		return 0, 0, false
	}
	c.due[i] = false
	f = frame(i)
	switch {
	case f == frameRead, f == frameClosed && channel.Closed(c.closed):
		return f, c.read, true
	case f == frameReceived, f == frameClosed:
		return f, c.received, true
	}
	return f, 0, true
}

// sendAll runs until the call ends or the last frame has been sent.
func (c *netConn) sendAll() {
	for {
		var message *mem.Buffer
		f, count, ok := c.nextFrame()
		if ok {
			message = newFrame(f, binary.LittleEndian.AppendUint64(nil, uint64(count)))
		} else {
			select {
			case message = <-c.toSend:
			case <-c.frameDue:
				continue
			case <-c.life.Done():
				return
			}
		}
		err := c.stream.SendMsg(message)
		message.Release()
		if err != nil || f == frameClosed {
			return // receiveAll hears of a failure
		}
	}
}

// receiveAll runs until the call ends.
func (c *netConn) receiveAll() {
	for c.life.Err() == nil {
		var message undecoded
		err := c.stream.RecvMsg(&message)
		switch err {
		case nil:
			err = c.receive(message)
		case io.EOF: //nolint:errorlint // it is never wrapped
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			c.end(err)
		}
	}
}

// receive returns an error if the call is to end.
func (c *netConn) receive(message []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(message) > 1 && frame(message[0]) == frameData {
		return c.keep(slices.Clip(message[1:]))
	}
	if len(message) != 1+8 {
		return fmt.Errorf("the peer sent a malformed frame of %d bytes", len(message))
	}
	switch f, count := frame(message[0]), int64(binary.LittleEndian.Uint64(message[1:])); f {
	case frameRead:
		c.peerRead = count
		c.confirmed = max(c.confirmed, count)
		notify(c.writable)
	case frameReceived:
		c.confirmed = count
		c.confirmEnd()
	case frameEnd:
		c.atEOF = true
		if !channel.Closed(c.closed) { // or else data was dropped, as frameClosed will tell
			c.schedule(frameReceived)
		}
		notify(c.readable)
	case frameClosing:
		c.notePeerClosed()
		c.schedule(frameClosed)
	case frameClosed:
		c.confirmed = count
		c.notePeerClosed()
		if c.dialled {
			return errPeerClosed
		}
		c.schedule(frameClosed)
	default:
		return fmt.Errorf("the peer sent a frame of the unknown kind %d", f)
	}
	return nil
}

// keep holds data for Read, or drops it after Close. It is called under mu.
func (c *netConn) keep(data []byte) error {
	c.received += int64(len(data))
	switch last := len(c.unread) - 1; {
	case c.atEOF || c.received > c.read+netWindow:
		return errors.New("the peer sent data past its window or its end")
	case channel.Closed(c.closed):
	case last >= 0 && len(c.unread[last])+len(data) <= smallPiece:
		c.unread[last] = append(c.unread[last], data...)
	default:
		c.unread = append(c.unread, data)
	}
	notify(c.readable)
	return nil
}

// cause says why the call has ended, or is about to.
func (c *netConn) cause() error {
	if channel.Closed(c.peerClosed) {
		return errPeerClosed
	}
	return context.Cause(c.life)
}

// notify wakes whoever waits on a channel of capacity 1, now or next.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
