// Package chain carries one stream of bytes from a sender along a line of relays, over TCP.
// Each relay takes the bytes for itself and passes them on as they come, so the sender
// transmits them once. The last one reports how many have arrived, back along the line.
//
// A chain does not protect its bytes from the relays. docs/wire-groups.md has the protocol.
package chain

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

const (
	// A connection starts with greeting, by which a server's listener knows it, and a key.
	greeting = "VERBATIMRLAY"
	keySize  = 2 * sha256.Size
	// welcome is the answer of a relay that has that key.
	welcome = "RELAYING"
)

var le = binary.LittleEndian

// A Hop names a relay. It travels as JSON.
type Hop struct {
	// Address is that of the relay's server.
	Address netip.AddrPort `json:"address,omitzero"`
	Ticket  string         `json:"ticket"`
}

// keyOf is a digest, so that whoever names a hop cannot choose any byte that is sent there
// before it has proved to be a relay.
func keyOf(ticket string) string {
	sum := sha256.Sum256([]byte(ticket))
	return hex.EncodeToString(sum[:])
}

// dial returns a connection to the hop's relay.
func (h Hop) dial(ctx context.Context, peerTimeout time.Duration) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", h.Address.String())
	if err != nil {
		return nil, err
	}
	tcpinfo.WatchPeer(conn, peerTimeout)
	stop := context.AfterFunc(ctx, func() { abort(conn) })
	var answer [len(welcome)]byte
	_, err = io.WriteString(conn, greeting+keyOf(h.Ticket))
	if err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	if !stop() || err != nil || string(answer[:]) != welcome {
		abort(conn)
		return nil, errors.Join(fmt.Errorf("no relay of this chain answers at %v", h.Address), ctx.Err())
	}
	return conn, nil
}

// abort closes a connection, and drops what it has yet to send.
func abort(conn net.Conn) {
	if socket, ok := conn.(*net.TCPConn); ok {
		_ = socket.SetLinger(0) // it may have been closed
	}
	_ = conn.Close()
}

// report keeps the first cause of a failure.
func report(failed chan<- error, cause error) {
	select {
	case failed <- cause:
	default:
	}
}
