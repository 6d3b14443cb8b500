package rpc

import (
	"fmt"
	"maps"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports"
)

// Info is [Conn.Info] for each connection that takes calls, by the server's IP address and port.
// There are none before the first call.
func (c *Client) Info() map[string]transports.Info { return byServer(c, (*Conn).Info) }

// Stats is [Conn.Stats] for the same connections. A server's counts start again when it is reconnected.
func (c *Client) Stats() map[string]transports.Stats { return byServer(c, (*Conn).Stats) }

func byServer[T any](c *Client, of func(*Conn) T) map[string]T {
	c.mu.Lock()
	conns := slices.Collect(maps.Keys(c.conns))
	c.mu.Unlock()
	all := make(map[string]T, len(conns))
	for _, conn := range conns {
		all[fmt.Sprint(conn.Info().Peer)] = of(conn)
	}
	return all
}
