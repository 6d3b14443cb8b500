// Package observe has what interceptors and package debug can see of connections and calls.
package observe

import (
	"context"

	"github.com/verbatim-rpc/verbatim/transports"
)

// A Conn is what can be seen of a connection.
type Conn interface {
	Info() transports.Info
	Stats() transports.Stats
}

// A Link stands for one connection throughout its life, so observers may use its
// address as a key.
type Link struct {
	Conn
	life context.Context
	end  context.CancelFunc
}

// NewLink returns the link of conn. Its owner must call End.
func NewLink(conn Conn) *Link {
	l := &Link{Conn: conn}
	l.life, l.end = context.WithCancel(context.Background())
	return l
}

// End says that the connection has ended. It does not block.
func (l *Link) End() { l.end() }

// AfterEnd has f called, on its own goroutine, once the connection has ended.
func (l *Link) AfterEnd(f func()) { context.AfterFunc(l.life, f) }
