package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/transports"
)

const (
	readSize = 256 << 10
	// peekSize is all that is read ahead while chunks are expected, since any of
	// a chunk that lands in the read buffer has to be copied.
	peekSize = 4 << 10
)

// reader is the receiving half of a link.
type reader struct {
	// partial is the start of a record whose end has not arrived.
	partial []byte
	// missing is the unfilled end of the landing of a chunk of this size, while that arrives.
	missing []byte
	chunk   int
}

func (l *link) Divert(uint64) { l.missing = make([]byte, len(l.missing)) }

// read makes one read, and reports whether it got anything.
func (l *link) read() bool {
	buf := l.engine.buffer
	kept := copy(buf, l.partial)
	if kept < prefixSize && (l.missing != nil || l.end.Pending()&transports.Landings != 0) {
		buf = buf[:peekSize]
	}
	n, err := l.engine.io.read(l.fd, l.missing, buf[kept:])
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		return false
	case err != nil:
		l.failIO(err)
	case n == 0:
		l.Fail(transports.ErrPeerClosed)
	default:
		direct := min(n, len(l.missing))
		if direct > 0 {
			err = l.land(direct)
		}
		if err == nil {
			err = l.parse(buf[:kept+n-direct])
		}
		if err != nil {
			l.Fail(err)
		}
	}
	return true
}

// parse takes the records in data, and keeps what is left of the last.
func (l *link) parse(data []byte) error {
	for len(data) >= prefixSize {
		lane, size := binary.LittleEndian.Uint32(data), int64(binary.LittleEndian.Uint32(data[4:]))
		body := data[prefixSize:]
		var err error
		switch {
		case lane == laneChunk:
			into, _ := l.end.NextLanding()
			if size > int64(len(into)) {
				return fmt.Errorf("the peer broke the protocol: it sent a chunk of %d bytes that it had not announced", size)
			}
			l.missing, l.chunk = into[:size], int(size)
			n := copy(l.missing, body)
			data, err = body[n:], l.land(n)
		case lane != laneRecord || size > maxRecord:
			return fmt.Errorf("the peer broke the protocol: it sent an unexpected record of %d bytes on lane %d", size, lane)
		case size > int64(len(body)):
			l.partial = append(l.partial[:0], data...)
			return nil
		default:
			data, err = body[size:], l.end.Receive(body[:size])
		}
		if err != nil {
			return err
		}
	}
	l.partial = append(l.partial[:0], data...)
	return nil
}

// land records that n more bytes of the current chunk are in place.
func (l *link) land(n int) error {
	l.progress += uint64(n)
	l.missing = l.missing[n:]
	if len(l.missing) > 0 {
		return nil
	}
	l.missing = nil
	return l.end.Landed(l.chunk)
}
