package interop

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A hosting makes the connections and calls of a gRPC server those of an rpc.Server too. It is a
// stats handler, since only those hear of a connection, a request's size and a call's true end.
type hosting struct {
	server *rpc.Server
	*sockets
}

type (
	connKey struct{}
	callKey struct{}
)

func (h hosting) TagConn(ctx context.Context, tag *stats.ConnTagInfo) context.Context {
	info := transports.Info{Transport: "grpc", Peer: tag.RemoteAddr, Local: tag.LocalAddr}
	if p, ok := peer.FromContext(ctx); ok {
		if auth, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			info.TLS, info.Sealed = &auth.State, true
		}
	}
	c := &hostedConn{hosting: h, info: info, socket: h.find(addresses{tag.LocalAddr, tag.RemoteAddr})}
	if c.socket != nil {
		c.socket.watchWrites(h.settings.PeerTimeout)
	}
	c.open()
	return context.WithValue(ctx, connKey{}, c)
}

func (hosting) HandleConn(ctx context.Context, event stats.ConnStats) {
	if _, ended := event.(*stats.ConnEnd); ended {
		ctx.Value(connKey{}).(*hostedConn).close()
	}
}

// A hostedConn is a connection over HTTP/2.
type hostedConn struct {
	hosting
	info transports.Info
	// socket is nil if the user has replaced the server's credentials. Progress is then seen only
	// in moved, which counts large messages.
	socket *socket
	moved  atomic.Uint64

	mu     sync.Mutex
	host   *rpc.HostedConn
	closed bool
}

func (c *hostedConn) open() {
	progress := c.moved.Load
	if c.socket != nil {
		progress = c.socket.moved.Load
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.host = c.server.Host(c.info, progress, c.evict)
	}
}

func (c *hostedConn) current() *rpc.HostedConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.host
}

func (c *hostedConn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.host.Close()
}

func (c *hostedConn) evict(reason error) {
	if c.socket != nil {
		c.settings.Logger.Warn("rpc: a stalled connection was closed", "peer", c.info.Peer, "error", reason)
		c.socket.abort()
		return
	}
	c.settings.Logger.Warn("rpc: grpc.Creds keeps a stalled connection from being closed; use rpc.TLS", "peer", c.info.Peer, "error", reason)
	c.open()
}

func (hosting) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, callKey{}, new(hostedCall))
}

func (hosting) HandleRPC(ctx context.Context, event stats.RPCStats) {
	switch event := event.(type) {
	case *stats.InPayload:
		ctx.Value(callKey{}).(*hostedCall).requestSize = event.Length
	case *stats.End:
		ctx.Value(callKey{}).(*hostedCall).end(event.Error)
	}
}
