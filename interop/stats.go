package interop

import (
	"cmp"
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

	"github.com/verbatim-rpc/verbatim/rpc"
)

type statsHandlers []stats.Handler

// A statsCall is one call as stats handlers hear of it. It is nil if there are none,
// and its methods then do nothing.
type statsCall struct {
	handlers statsHandlers
	ctx      context.Context
	method   string
	begin    stats.Begin
	// answered says that the reply's header has been reported. ended keeps a reply
	// that is read after a cancellation from being reported.
	answered, ended atomic.Bool
	// abandoned says that the client gave up, and so is sent no trailer.
	abandoned bool
}

var errPanicked = status.Error(codes.Internal, "the handler panicked")

func (hs statsHandlers) tag(ctx context.Context, m *rpc.Method, begin stats.Begin) *statsCall {
	for _, h := range hs {
		ctx = h.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: m.Name, FailFast: begin.FailFast})
	}
	begin.BeginTime, begin.IsClientStream, begin.IsServerStream = time.Now(), m.ClientStreams, m.ServerStreams
	return &statsCall{handlers: hs, ctx: ctx, method: m.Name, begin: begin}
}

func (c *statsCall) report(event stats.RPCStats) {
	for _, h := range c.handlers {
		h.HandleRPC(c.ctx, event)
	}
}

func (hs statsHandlers) beginClient(ctx context.Context, m *rpc.Method, failFast bool) (context.Context, *statsCall) {
	if len(hs) == 0 {
		return ctx, nil
	}
	c := hs.tag(ctx, m, stats.Begin{Client: true, FailFast: failFast})
	c.report(&c.begin)
	return c.ctx, c
}

// opened reports a client's header, which does not show the call's credentials.
func (c *statsCall) opened(server *peer.Peer) {
	if c == nil {
		return
	}
	md, _ := metadata.FromOutgoingContext(c.ctx)
	c.report(&stats.OutHeader{Client: true, FullMethod: c.method, Header: md.Copy(), RemoteAddr: server.Addr, LocalAddr: server.LocalAddr})
}

// headerReceived reports a server's header once, if it sent one.
func (c *statsCall) headerReceived(md metadata.MD) {
	if c != nil && md != nil && !c.ended.Load() && !c.answered.Swap(true) {
		c.report(&stats.InHeader{Client: true, Header: md.Copy()})
	}
}

func (c *statsCall) endClient(header, trailer metadata.MD, err error) {
	c.headerReceived(header)
	if c == nil || c.ended.Swap(true) {
		return
	}
	if trailer != nil {
		c.report(&stats.InTrailer{Client: true, Trailer: trailer.Copy()})
	}
	c.report(&stats.End{Client: true, BeginTime: c.begin.BeginTime, EndTime: time.Now(), Trailer: trailer, Error: err})
}

func (hs statsHandlers) beginServer(ctx context.Context, m *rpc.Method) (context.Context, *statsCall) {
	if len(hs) == 0 {
		return ctx, nil
	}
	c := hs.tag(ctx, m, stats.Begin{})
	header := &stats.InHeader{FullMethod: m.Name}
	header.Header, _ = metadata.FromIncomingContext(ctx)
	if client, ok := peer.FromContext(ctx); ok {
		header.RemoteAddr, header.LocalAddr = client.Addr, client.LocalAddr
	}
	c.report(header)
	c.report(&c.begin)
	return c.ctx, c
}

// replyMetadata returns what a handler has set. The transport streams of gRPC and of
// package rpc both tell.
func (c *statsCall) replyMetadata() (header, trailer metadata.MD) {
	s, ok := grpc.ServerTransportStreamFromContext(c.ctx).(interface {
		Header() (metadata.MD, error)
		Trailer() metadata.MD
	})
	if ok {
		header, _ = s.Header() // neither fails
		trailer = s.Trailer()
	}
	return header.Copy(), trailer.Copy()
}

// headerSent reports a server's header once.
func (c *statsCall) headerSent() {
	if c != nil && !c.answered.Swap(true) {
		header, _ := c.replyMetadata()
		c.report(&stats.OutHeader{Header: header})
	}
}

// endUnary reads size, unless that is nil, once the reply has been encoded.
func (c *statsCall) endUnary(reply any, size *int, err error) {
	if c == nil {
		return
	}
	c.atOutcome(err, func(err error) {
		if err == nil && size != nil {
			c.sent(reply, *size)
		} else if err == nil {
			c.sent(reply, unmeasured)
		}
		c.endServer(err)
	})
}

func (c *statsCall) endStream(err error) {
	if c != nil {
		c.atOutcome(err, c.endServer)
	}
}

// atOutcome waits for a call's final status: the server may yet refuse the handler's reply.
func (c *statsCall) atOutcome(err error, f func(error)) {
	// The context ends with the handler, so this cannot be told later.
	c.abandoned = c.ctx.Err() != nil && status.Code(asStatus(err)) == status.Code(asStatus(c.ctx.Err()))
	waits := rpc.AtEnd(c.ctx, func(final error) { f(cmp.Or(final, err)) })
	if !waits {
		f(err)
	}
}

func (c *statsCall) endServer(err error) {
	c.ended.Store(true)
	header, trailer := c.replyMetadata()
	if len(header) > 0 {
		c.headerSent()
	}
	if !c.abandoned {
		c.report(&stats.OutTrailer{Trailer: trailer})
	}
	c.report(&stats.End{BeginTime: c.begin.BeginTime, EndTime: time.Now(), Error: asStatus(err)})
}

// asStatus returns what a client is told of a handler's error.
func asStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.FromContextError(err).Err()
}

func (c *statsCall) sent(m any, size int) {
	if c == nil || c.ended.Load() {
		return
	}
	if !c.begin.Client {
		c.headerSent()
	}
	n := sizeOf(m, size)
	c.report(&stats.OutPayload{Client: c.begin.Client, Payload: m, Length: n, CompressedLength: n, WireLength: n, SentTime: time.Now()})
}

func (c *statsCall) received(m any, size int) {
	if c == nil || c.ended.Load() {
		return
	}
	n := sizeOf(m, size)
	c.report(&stats.InPayload{Client: c.begin.Client, Payload: m, Length: n, CompressedLength: n, WireLength: n, RecvTime: time.Now()})
}

// unmeasured is the size of a message that something else encodes or decodes.
const unmeasured = -1

func sizeOf(m any, size int) int {
	if size != unmeasured {
		return size
	}
	switch m := m.(type) {
	case proto.Message:
		return proto.Size(m)
	case flatbuffers.FlatBuffer:
		return len(m.Table().Bytes)
	}
	segments, release, _ := flatSegments(m) // sending it reports the error
	defer release()
	size = 0
	for _, segment := range segments {
		size += len(segment)
	}
	return size
}

// A reportingStream tells stats handlers of the messages of a stream that does not.
type reportingStream struct {
	messages messageStream
	events   *statsCall
}

func (s reportingStream) SendMsg(m any) error {
	err := s.messages.SendMsg(m)
	if err == nil {
		s.events.sent(m, unmeasured)
	}
	return err
}

func (s reportingStream) RecvMsg(m any) error {
	err := s.messages.RecvMsg(m)
	if err == nil {
		s.events.received(m, unmeasured)
	}
	return err
}
