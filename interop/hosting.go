package interop

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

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
		_ = c.socket.raw.Close() // TLS would wait to say goodbye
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

// A hostedCall is a call over HTTP/2.
type hostedCall struct {
	// HostedCall is nil for a service that only the gRPC server has.
	*rpc.HostedCall
	ctx   context.Context
	route *exposed
	conn  *hostedConn
	// requestSize is that of the latest request, or 0.
	requestSize int
	// atEnd, if it is set, is called when gRPC has encoded a unary reply, or never will.
	atEnd func()
}

// begin returns the context for the call's handler.
func (h *exposed) begin(ctx context.Context) (_ context.Context, _ *hostedCall, err error) {
	conn, hasConn := ctx.Value(connKey{}).(*hostedConn)
	c, hasCall := ctx.Value(callKey{}).(*hostedCall)
	if !hasConn || !hasCall {
		return nil, nil, status.Error(codes.Internal, "an interceptor has replaced the call's context; derive the new one from it")
	}
	c.ctx, c.route, c.conn = ctx, h, conn
	ctx, c.HostedCall, err = conn.current().Begin(ctx, h.method, c)
	return ctx, c, err
}

func (c *hostedCall) end(err error) {
	if c.atEnd != nil {
		c.atEnd()
	}
	if c.HostedCall != nil {
		c.End(err)
	}
}

func (c *hostedCall) SetHeader(md metadata.MD) error  { return grpc.SetHeader(c.ctx, md) }
func (c *hostedCall) SendHeader(md metadata.MD) error { return grpc.SendHeader(c.ctx, md) }
func (c *hostedCall) SetTrailer(md metadata.MD) error { return grpc.SetTrailer(c.ctx, md) }

// receive has gRPC read a request when there is room. gRPC tells the size only afterwards, so a
// method's only request is taken for the largest that is allowed, and one of a stream for as large
// as the last.
func (c *hostedCall) receive(read func(any) error, m any) error {
	h := c.route
	expected := h.maxRequest
	if h.method.ClientStreams {
		expected = cmp.Or(c.requestSize, int(h.lastRequest.Load()), expected)
	}
	return c.Receive(c.ctx, expected, func() (int, error) {
		if err := read(m); err != nil {
			return 0, err
		}
		if c.requestSize >= leastProgress {
			c.conn.moved.Add(1)
		}
		if h.method.ClientStreams {
			h.lastRequest.Store(int64(max(c.requestSize, 1)))
		}
		return c.requestSize, nil
	})
}

// A hostedStream counts a stream's messages against the server's memory.
type hostedStream struct {
	stream grpc.ServerStream
	call   *hostedCall
}

func (s hostedStream) RecvMsg(m any) error { return s.call.receive(s.stream.RecvMsg, m) }

func (s hostedStream) SendMsg(m any) error {
	if err := s.call.awaitReplyRoom(); err != nil {
		return err
	}
	if !s.call.route.codec.used.Load() {
		s.call.route.lastReply.Store(0) // it may not be counted
	}
	defer s.call.route.codec.announce(m, s.call)()
	return s.stream.SendMsg(m)
}

// awaitReplyRoom expects a reply as large as the method's last.
func (c *hostedCall) awaitReplyRoom() error {
	return c.AwaitReplyRoom(c.ctx, int(c.route.lastReply.Load()))
}

// hold counts an encoded reply until gRPC has finished with it.
func (c *hostedCall) hold(data mem.BufferSlice) (mem.BufferSlice, error) {
	size := data.Len()
	if mem.IsBelowBufferPoolingThreshold(size) { // gRPC does not say when it has sent these
		c.route.lastReply.Store(0)
		if sent, err := c.HoldReply(0); err == nil {
			sent()
		}
		return data, nil
	}
	c.route.lastReply.Store(int64(size))
	sent, err := c.HoldReply(size)
	if err != nil {
		data.Free()
		return nil, err
	}
	segments := make([][]byte, len(data))
	for i, buffer := range data {
		segments[i] = slices.Clip(buffer.ReadOnlyData())
	}
	moved := &c.conn.moved
	return lend(segments, func() {
		data.Free()
		sent()
		moved.Add(1)
	}), nil
}
