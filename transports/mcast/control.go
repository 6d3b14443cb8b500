package mcast

import (
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/mcswitch"
)

const (
	switchVersion = 1
	// maxControl bounds all that either end of a control connection reads.
	maxControl = 128 << 10
	maxLeaves  = 256
)

// A switchMessage passes between a sender and a switch. The sender asks for Leaves,
// and is told the ports that face it and its Receivers. Then it names their peers
// in the same fields, and the switch confirms. Unknown keys are ignored.
type switchMessage struct {
	// Switch, in the first message each way, is the protocol's version.
	Switch    int                 `json:"switch,omitempty"`
	Leaves    int                 `json:"leaves,omitempty"`
	Backlog   cc.Bytes            `json:"backlog,omitempty"`
	Sender    mcswitch.Endpoint   `json:"sender,omitzero"`
	Receivers []mcswitch.Endpoint `json:"receivers,omitempty"`
	First     uint32              `json:"first,omitempty"`
	Error     string              `json:"error,omitempty"`
}

// A control is one end of the TCP connection that holds a route in a switch.
type control struct {
	out *json.Encoder
	in  *json.Decoder
}

func newControl(conn net.Conn) *control {
	return &control{json.NewEncoder(conn), json.NewDecoder(io.LimitReader(conn, maxControl))}
}

func (c *control) send(m switchMessage) error { return c.out.Encode(m) }

func (c *control) receive() (m switchMessage, err error) {
	if err := c.in.Decode(&m); err != nil {
		return m, fmt.Errorf("no message of a switch's protocol came: %w", err)
	}
	return m, nil
}
