package rpc

import "github.com/verbatim-rpc/verbatim/rpc/internal/core"

// A member is the server's end of a group's connection.
type member struct{}

// acceptGroup returns nil unless method is that of one of a group's streams.
func (c *serverConn) acceptGroup([]byte) *core.Stream { return nil }
