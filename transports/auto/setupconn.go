package auto

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
)

var errHungUp = fmt.Errorf("%w during set-up", transports.ErrPeerClosed)

// A setupConn is the TCP connection during set-up. Envelopes pass through TLS if it has a session.
// A transport always gets the bare socket, so TLS must not read ahead on it.
type setupConn struct {
	socket net.Conn
	// from and to are the socket or the session.
	from io.Reader
	to   io.Writer
	// greeted and heard say whether the magic has gone each way.
	greeted, heard bool
	session        *tls.ConnectionState
}

func newSetupConn(socket net.Conn) *setupConn {
	return &setupConn{socket: socket, from: socket, to: socket}
}

func (l *setupConn) sealed() bool {
	return l.session != nil && l.session.NegotiatedProtocol != clearProtocol
}

// write puts the magic before the first bytes.
func (l *setupConn) write(to io.Writer, b []byte) error {
	if !l.greeted {
		l.greeted, b = true, append([]byte(magic), b...)
	}
	_, err := to.Write(b)
	return err
}

// hear reads the peer's magic and the four bytes after it, which it returns. They
// are an envelope's length or the start of a TLS record, and cannot be both.
func (l *setupConn) hear() (start []byte, isTLS bool, err error) {
	if start, err = readBytes(l.socket, len(magic)); err != nil {
		return nil, false, fmt.Errorf("%w (%w)", errNotVerbatim, err)
	} else if bytes.HasPrefix(start, []byte("HTTP/")) {
		return nil, false, fmt.Errorf("%w (it answered in HTTP)", errNotVerbatim)
	} else if string(start) != magic {
		return nil, false, errNotVerbatim
	}
	l.heard = true
	if start, err = readBytes(l.socket, 4); err != nil {
		return nil, false, err
	}
	const alert, handshake, major = 21, 22, 3
	return start, (start[0] == alert || start[0] == handshake) && start[1] == major && start[2] != 0, nil
}

// readEnvelope returns the text of the next envelope.
func (l *setupConn) readEnvelope() ([]byte, error) {
	if !l.heard {
		start, _, err := l.hear()
		if err != nil {
			return nil, err
		}
		l.unread(start)
	}
	prefix, err := readBytes(l.from, 4)
	switch {
	case isAlert(err): // TLS 1.3 lets a client finish before its certificate is judged
		return nil, tlsFailure(err)
	case err != nil:
		return nil, err
	}
	size := binary.LittleEndian.Uint32(prefix)
	if size > maxEnvelope {
		return nil, fmt.Errorf("a set-up message of %d bytes exceeds the limit of %d", size, maxEnvelope)
	}
	return readBytes(l.from, int(size))
}

func (l *setupConn) unread(start []byte) { l.from = io.MultiReader(bytes.NewReader(start), l.socket) }

// linger waits briefly for the peer to hang up. Closing a socket with bytes unread
// resets it, and the peer might then never read why it was refused.
func (l *setupConn) linger() {
	const most = 64 << 10
	_ = l.socket.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.CopyN(io.Discard, l.socket, most)
}

// readBytes reads no further than it must: the socket may go to a transport.
func readBytes(from io.Reader, n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(from, b)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errHungUp
	}
	return b, err
}
