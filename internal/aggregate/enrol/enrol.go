// Package enrol is how a job gets slots in a tree of switches. Each rank connects to its own switch,
// which passes the request to its parent. The root answers once it has heard of every rank, so
// by then each switch knows all its children. See docs/wire-collectives.md.
package enrol

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
)

const (
	// MinPiece is the size of a piece on any path.
	MinPiece = 1024
	// MaxPiece is that where every interface takes jumbo frames.
	MaxPiece = 4096
	// MaxWindow bounds a Request's.
	MaxWindow = 1 << 20

	maxAnswer = 4 << 10
)

// A Request enrols one rank.
type Request struct {
	Job   uint64 `json:"job"`
	Ranks int    `json:"ranks"`
	Rank  int    `json:"rank"`
	// Via is a random number that names the switch which passed it on, or 0.
	Via uint64 `json:"via,omitempty"`
	// Window, the bytes under way, and Piece are the most that its senders can take.
	Window int `json:"window"`
	Piece  int `json:"piece"`
}

// A Grant is the answer. Place is that of the sender among the switch's children.
type Grant struct {
	Terms aggregate.Terms `json:"terms"`
	Place int             `json:"place"`
	Error string          `json:"error,omitempty"`
}

// A Conn holds a rank's enrolment.
type Conn struct{ conn net.Conn }

// Dial connects from an address, which may be nil, and waits for the grant.
func Dial(ctx context.Context, address string, from net.Addr, r Request) (c Conn, g Grant, err error) {
	conn, err := (&net.Dialer{LocalAddr: from}).DialContext(ctx, "tcp", address)
	if err != nil {
		return c, g, err
	}
	c = Conn{conn}
	tcpinfo.WatchPeer(conn, tcpinfo.DefaultTimeout)
	defer context.AfterFunc(ctx, c.Close)()
	r.Piece = min(r.Piece, PieceFor(conn.LocalAddr()))
	err = json.NewEncoder(conn).Encode(map[string]any{"switch": 1, "aggregate": r})
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(&g)
	}
	switch t := g.Terms; {
	case err != nil:
		err = fmt.Errorf("it did not answer as a switch does: %w", err)
	case g.Error != "":
		err = errors.New(g.Error)
	case t.Job != r.Job || t.Piece != MinPiece && t.Piece != r.Piece || t.Slots < 1 || t.Slots > r.Window/t.Piece || g.Place < 0:
		err = errors.New("it granted what was not asked for")
	}
	if err != nil {
		c.Close()
	}
	return c, g, err
}

// PieceFor returns the size of piece that the interface with a local address can carry.
func PieceFor(local net.Addr) int {
	const ipv6, udp = 40, 8
	has := func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.Contains(tcpinfo.IP(local).AsSlice())
	}
	interfaces, _ := net.Interfaces() // without them, small pieces will do
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		if slices.ContainsFunc(addresses, has) && i.MTU >= ipv6+udp+aggregate.Overhead+MaxPiece {
			return MaxPiece
		}
	}
	return MinPiece
}

// Switch is where datagrams go.
func (c Conn) Switch() netip.AddrPort {
	remote := c.conn.RemoteAddr()
	return netip.AddrPortFrom(tcpinfo.IP(remote), uint16(remote.(*net.TCPAddr).Port))
}

// Hold returns when the switch has gone or ctx ends, and closes the connection.
func (c Conn) Hold(ctx context.Context) {
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	_, _ = io.CopyN(io.Discard, c.conn, maxAnswer)
}

// Close ends the enrolment.
func (c Conn) Close() { _ = c.conn.Close() }
