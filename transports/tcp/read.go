package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	readSize = 64 << 10
	// peekSize is all that is read ahead while chunks are expected, since any of
	// a chunk that lands in the read buffer has to be copied.
	peekSize = 4 << 10
)

// reader is the receiving half of a link.
type reader struct {
	// partial is the start of a record whose end has not arrived.
	partial  []byte
	landings ring.Queue[[]byte]
	// missing is the unfilled end of the oldest landing, while its chunk arrives.
	missing []byte
	chunk   int
}

func (l *link) grant() {
	for l.landings.Len() < maxLandings {
		landing, ok := l.mux.NextLanding()
		if !ok {
			return
		}
		l.landings.Push(landing.Into)
		l.mux.Grant()
	}
}

// Divert implements mux.Link.
func (l *link) Divert(index int) {
	landing := l.landings.At(index)
	if *landing = make([]byte, len(*landing)); index == 0 && l.missing != nil {
		l.missing = (*landing)[:len(l.missing)]
	}
}

// read makes one read, and reports whether it got anything.
func (l *link) read() bool {
	e := l.endpoint
	if e.buffer.Shared() { // messages were lent from it
		e.buffer.Release()
		e.buffer = mem.Get(readSize)
	}
	buf := e.buffer.Bytes()
	kept := copy(buf, l.partial)
	if l.landings.Len() > 0 && kept < prefixSize {
		buf = buf[:peekSize]
	}
	n, err := readv(l.fd, l.missing, buf[kept:])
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
			err = l.parse(buf[:kept+n-direct], e.buffer)
		}
		if err != nil {
			l.Fail(err)
		}
	}
	return true
}

// parse takes the records in data, and keeps what is left of the last.
func (l *link) parse(data []byte, owner *mem.Buffer) error {
	for len(data) >= prefixSize {
		lane, size := binary.LittleEndian.Uint32(data), int64(binary.LittleEndian.Uint32(data[4:]))
		body := data[prefixSize:]
		var err error
		switch {
		case lane == laneBulk && l.landings.Len() > 0 && size <= int64(len(*l.landings.At(0))):
			l.missing, l.chunk = (*l.landings.At(0))[:size], int(size)
			n := copy(l.missing, body)
			data, err = body[n:], l.land(n)
			if n%prefixSize != 0 {
				owner = nil // what follows is not aligned, and so is copied
			}
		case lane != laneEager || size > maxRecord:
			return fmt.Errorf("the peer broke the protocol: it sent an unexpected record of %d bytes on lane %d", size, lane)
		case size > int64(len(body)):
			l.partial = append(l.partial[:0], data...)
			return nil
		default:
			data, err = body[size:], l.mux.Receive(body[:size], owner)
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
	if l.missing = l.missing[n:]; len(l.missing) > 0 {
		return nil
	}
	l.missing = nil
	l.landings.Pop()
	l.Wake() // there is room to grant another
	return l.mux.Landed(l.chunk)
}
