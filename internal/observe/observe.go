// Package observe tells an interceptor what happens out of its sight: which
// connections carry a client's call, and with which status a server ends one.
// Connections are chosen only after the interceptors have run, and a repeated call
// or a group call has several.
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

// Carry tells the observer of ctx, if there is one, that its call is about to be
// sent on l. The observer reads Stats, so a transport's handler must not call this.
func (l *Link) Carry(ctx context.Context) {
	if o, ok := ctx.Value(observerKey{}).(Observer); ok {
		o.Carries(l)
	}
}

// An Observer follows one call of a client.
type Observer interface {
	// Carries may be called from several goroutines, and after the call has returned.
	Carries(*Link)
}

type observerKey struct{}

// WithObserver returns a context whose call o follows.
func WithObserver(ctx context.Context, o Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, o)
}

type incomingKey struct{}

// WithIncoming returns a context for the handlers of calls that arrive on l.
func WithIncoming(ctx context.Context, l *Link) context.Context {
	return context.WithValue(ctx, incomingKey{}, l)
}

// Incoming returns the link on which a handler's call arrived, or nil.
func Incoming(ctx context.Context) *Link {
	l, _ := ctx.Value(incomingKey{}).(*Link)
	return l
}
