package interop

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A hostedCall is a call over HTTP/2.
type hostedCall struct {
	// HostedCall is nil until the call has begun.
	*rpc.HostedCall
	ctx    context.Context
	method *hostedMethod
	conn   *hostedConn
	// requestSize is that of the latest request, or 0.
	requestSize int
	// atEnd, if it is set, is called when gRPC has encoded a unary reply, or never will.
	atEnd func()
}

// begin returns the context for the call's handler.
func (h *hostedMethod) begin(ctx context.Context) (_ context.Context, _ *hostedCall, err error) {
	conn, hasConn := ctx.Value(connKey{}).(*hostedConn)
	c, hasCall := ctx.Value(callKey{}).(*hostedCall)
	if !hasConn || !hasCall {
		return nil, nil, status.Error(codes.Internal, "an interceptor has replaced the call's context; derive the new one from it")
	}
	c.ctx, c.method, c.conn = ctx, h, conn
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
	h := c.method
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
	if !s.call.method.codec.used.Load() {
		s.call.method.lastReply.Store(0) // it may not be counted
	}
	defer s.call.method.codec.announce(m, s.call)()
	return s.stream.SendMsg(m)
}

// awaitReplyRoom expects a reply as large as the method's last.
func (c *hostedCall) awaitReplyRoom() error {
	return c.AwaitReplyRoom(c.ctx, int(c.method.lastReply.Load()))
}

// hold counts an encoded reply until gRPC has finished with it.
func (c *hostedCall) hold(data mem.BufferSlice) (mem.BufferSlice, error) {
	size := data.Len()
	if mem.IsBelowBufferPoolingThreshold(size) { // gRPC does not say when it has sent these
		c.method.lastReply.Store(0)
		if sent, err := c.HoldReply(0); err == nil {
			sent()
		}
		return data, nil
	}
	c.method.lastReply.Store(int64(size))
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
