package auto

import (
	"github.com/verbatim-rpc/verbatim/internal/group"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports"
)

// member is the accepting end of a connection that carries group calls.
func (c *Config) member(line transports.Conn) transports.Conn {
	return group.Member(line, c.Options, rdma.DevicesOf(c.Transports))
}
