package interop

import (
	"context"
	"sync/atomic"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A statsHandler feeds one of gRPC's stats handlers from four interceptors.
type statsHandler struct{ stats.Handler }

// A statsCall is one call as a stats handler hears of it.
type statsCall struct {
	handler stats.Handler
	ctx     context.Context
	method  string
	begin   stats.Begin
	// server is filled in while a client's call starts.
	server peer.Peer
	// ended keeps a reply that is read after a cancellation from being reported.
	ended atomic.Bool
}

func (h statsHandler) start(ctx context.Context, method string, begin stats.Begin) *statsCall {
	begin.BeginTime, begin.FailFast = time.Now(), begin.Client
	c := &statsCall{handler: h, method: method, begin: begin}
	c.ctx = h.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: method, FailFast: begin.FailFast})
	if client, ok := peer.FromContext(ctx); ok && !begin.Client {
		md, _ := metadata.FromIncomingContext(ctx)
		h.HandleRPC(c.ctx, &stats.InHeader{FullMethod: method, Header: md, RemoteAddr: client.Addr, LocalAddr: client.LocalAddr})
	}
	h.HandleRPC(c.ctx, &c.begin)
	return c
}

// opened reports a client's header, if the call got as far as a connection.
func (c *statsCall) opened() bool {
	if c.server.Addr == nil {
		return false
	}
	md, _ := metadata.FromOutgoingContext(c.ctx)
	c.handler.HandleRPC(c.ctx, &stats.OutHeader{
		Client: true, FullMethod: c.method, Header: md, RemoteAddr: c.server.Addr, LocalAddr: c.server.LocalAddr,
	})
	return true
}

// sent and received report m unless there is an error, which they return.
func (c *statsCall) sent(m any, err error) error {
	if err == nil {
		n := sizeOf(m)
		c.handler.HandleRPC(c.ctx, &stats.OutPayload{Client: c.begin.Client, Payload: m, Length: n, CompressedLength: n, WireLength: n, SentTime: time.Now()})
	}
	return err
}

func (c *statsCall) received(m any, err error) error {
	if err == nil && !c.ended.Load() {
		n := sizeOf(m)
		c.handler.HandleRPC(c.ctx, &stats.InPayload{Client: c.begin.Client, Payload: m, Length: n, CompressedLength: n, WireLength: n, RecvTime: time.Now()})
	}
	return err
}

func (c *statsCall) end(err error) {
	if c.ended.Swap(true) {
		return
	}
	if _, isStatus := status.FromError(err); !isStatus {
		err = status.FromContextError(err).Err()
	}
	c.handler.HandleRPC(c.ctx, &stats.End{Client: c.begin.Client, BeginTime: c.begin.BeginTime, EndTime: time.Now(), Error: err})
}

func sizeOf(m any) int {
	switch m := m.(type) {
	case proto.Message:
		return proto.Size(m)
	case *flatbuffers.Builder:
		data, _ := finishedBytes(m) // sending it reports the error
		return len(data)
	case flatbuffers.FlatBuffer:
		return len(m.Table().Bytes)
	}
	return 0
}

func (h statsHandler) unaryClient(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c := h.start(ctx, method, stats.Begin{Client: true})
	err := next(c.ctx, method, req, reply, cc, append(opts[:len(opts):len(opts)], grpc.Peer(&c.server))...)
	if c.opened() {
		_ = c.sent(req, nil)
	}
	c.end(c.received(reply, err))
	return err
}

func (h statsHandler) streamClient(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c := h.start(ctx, method, stats.Begin{Client: true, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams})
	s := &statsClientStream{call: c}
	var err error
	s.ClientStream, err = next(c.ctx, desc, cc, method, append(opts[:len(opts):len(opts)], grpc.Peer(&c.server), grpc.OnFinish(s.finish))...)
	if err != nil {
		return nil, err
	}
	c.opened()
	return s, nil
}

type statsClientStream struct {
	grpc.ClientStream
	call *statsCall
}

func (s *statsClientStream) SendMsg(m any) error { return s.call.sent(m, s.ClientStream.SendMsg(m)) }

func (s *statsClientStream) RecvMsg(m any) error {
	err := s.call.received(m, s.ClientStream.RecvMsg(m))
	if err == nil && !s.call.begin.IsServerStream {
		s.call.end(nil)
	}
	return err
}

// finish leaves a call that has just had its only reply to RecvMsg, so that the
// reply is reported before the end.
func (s *statsClientStream) finish(err error) {
	if err != nil || s.call.begin.IsServerStream {
		s.call.end(err)
	}
}

func (h statsHandler) unaryServer(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	c := h.start(ctx, info.FullMethod, stats.Begin{})
	_, err = c.received(req, nil), errPanicked
	defer func() { c.end(c.sent(reply, err)) }()
	return next(c.ctx, req)
}

func (h statsHandler) streamServer(impl any, s grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
	c := h.start(s.Context(), info.FullMethod, stats.Begin{IsClientStream: info.IsClientStream, IsServerStream: info.IsServerStream})
	err = errPanicked
	defer func() { c.end(err) }()
	return next(impl, statsServerStream{s, c})
}

var errPanicked = status.Error(codes.Internal, "the handler panicked")

type statsServerStream struct {
	grpc.ServerStream
	call *statsCall
}

func (s statsServerStream) Context() context.Context { return s.call.ctx }
func (s statsServerStream) SendMsg(m any) error      { return s.call.sent(m, s.ServerStream.SendMsg(m)) }
func (s statsServerStream) RecvMsg(m any) error      { return s.call.received(m, s.ServerStream.RecvMsg(m)) }
