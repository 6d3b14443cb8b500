// Package switchctl is the protocol by which a sender installs a route in a switch.
// See docs/wire-groups.md.
package switchctl

import (
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate/enrol"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
)

const (
	// Version is that of the protocol.
	Version = 1
	// MaxBytes bounds all that either end of a control connection reads.
	MaxBytes = 128 << 10
	// MaxLeaves bounds the receivers of one route.
	MaxLeaves = 256
)

// A Message passes between a sender and a switch. The sender asks for Leaves,
// and is told the ports that face it and its Receivers. Then it names their peers
// in the same fields, and the switch confirms. Unknown keys are ignored.
type Message struct {
	// Switch, in the first message each way, is the protocol's version.
	Switch    int                 `json:"switch,omitempty"`
	Leaves    int                 `json:"leaves,omitempty"`
	Backlog   cc.Bytes            `json:"backlog,omitempty"`
	Sender    mcswitch.Endpoint   `json:"sender,omitzero"`
	Receivers []mcswitch.Endpoint `json:"receivers,omitempty"`
	First     uint32              `json:"first,omitempty"`
	Error     string              `json:"error,omitempty"`
	// Aggregate, in the first message, asks for slots in place of a route.
	Aggregate *enrol.Request `json:"aggregate,omitempty"`
}

// A Conn is one end of the TCP connection that holds a route in a switch.
type Conn struct {
	out *json.Encoder
	in  *json.Decoder
}

// New speaks the protocol on conn.
func New(conn net.Conn) *Conn {
	return &Conn{json.NewEncoder(conn), json.NewDecoder(io.LimitReader(conn, MaxBytes))}
}

// Send writes one message.
func (c *Conn) Send(m Message) error { return c.out.Encode(m) }

// Receive waits for the next message.
func (c *Conn) Receive() (m Message, err error) {
	if err := c.in.Decode(&m); err != nil {
		return m, fmt.Errorf("no message of a switch's protocol came: %w", err)
	}
	return m, nil
}
