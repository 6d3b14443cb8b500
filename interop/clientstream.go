package interop

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A clientStream is a streaming call as one of gRPC's stubs sees it.
type clientStream struct {
	call *clientCall
	// intercepted leads through package rpc's interceptors to a replyDecoder.
	intercepted rpc.ClientStream
	// target is the argument of the RecvMsg in progress.
	target any
	// failure is why a reply could not be decoded.
	failure error

	ctx    context.Context
	cancel context.CancelFunc
	once   sync.Once
}

var errConnClosed = status.Error(codes.Canceled, "the connection has been closed")

func (cc *clientConn) openStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c := cc.newCall(rpc.Method{Name: method, ClientStreams: desc.ClientStreams, ServerStreams: desc.ServerStreams}, opts)
	c.isStream = true
	ctx, err := c.begin(ctx)
	if err != nil {
		c.finish(nil, nil, err)
		return nil, err
	}
	s := &clientStream{call: c}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.intercepted, err = core.InterceptStream(cc.caller, &c.method, func(ctx context.Context) (rpc.ClientStream, error) {
		raw, err := core.OpenStream(ctx, cc.caller, &c.method, &c.Call, c.options)
		if err != nil {
			return nil, err
		}
		return replyDecoder{raw, s}, nil
	})(s.ctx)
	if err != nil {
		s.cancel()
		c.finish(nil, nil, err)
		return nil, err
	}
	// The context may be a handler's, whose peer is that handler's client.
	if c.server != nil {
		s.ctx = peer.NewContext(s.ctx, c.server)
	}
	unwatch := context.AfterFunc(cc.open, func() { s.finish(errConnClosed) })
	context.AfterFunc(s.ctx, func() {
		unwatch()
		s.finish(status.FromContextError(s.ctx.Err()).Err())
	})
	return s, nil
}

func (s *clientStream) finish(err error) {
	s.once.Do(func() {
		s.cancel() // after which Header does not wait
		if s.call.watched() {
			header, _ := s.intercepted.Header()
			s.call.finish(header, s.intercepted.Trailer(), err)
		}
	})
}

func (s *clientStream) Context() context.Context { return s.ctx }
func (s *clientStream) Trailer() metadata.MD     { return s.intercepted.Trailer().Copy() }
func (s *clientStream) CloseSend() error         { return s.intercepted.CloseSend() }

// Header leaves it to RecvMsg to say why a call ended without one, as gRPC's does.
func (s *clientStream) Header() (metadata.MD, error) {
	md, _ := s.intercepted.Header()
	s.call.events.headerReceived(md)
	return cloneMetadata(md), nil
}

func (s *clientStream) SendMsg(m any) error {
	err := s.intercepted.Send(m)
	switch {
	case err == nil:
	case !errors.Is(err, io.EOF):
		s.finish(err)
	case !s.call.method.ClientStreams:
		return nil // the stub would give up the stream, and lose its status
	}
	return err
}

func (s *clientStream) RecvMsg(m any) error {
	s.target = m
	got, err := s.intercepted.Recv()
	if err == nil {
		err = sameMessage(got, m)
	}
	switch {
	case err == io.EOF: //nolint:errorlint // it is never wrapped
		s.finish(nil)
	case err != nil || !s.call.method.ServerStreams:
		s.finish(err)
	}
	return err
}

// A replyDecoder is the same call as package rpc's interceptors see it.
type replyDecoder struct {
	rpc.ClientStream
	s *clientStream
}

func (d replyDecoder) Send(req any) error {
	c := d.s.call
	err := d.ClientStream.Send(c.request(req))
	if err == nil {
		c.events.sent(req, c.sentSize)
	}
	return err
}

func (d replyDecoder) Recv() (any, error) {
	s := d.s
	if s.failure != nil {
		return nil, s.failure
	}
	if _, err := d.ClientStream.Recv(); err != nil {
		return nil, err
	}
	if events := s.call.events; events != nil {
		header, _ := d.Header() // it came before the reply
		events.headerReceived(header)
	}
	s.failure = s.call.decodeReply(s.target, func() {})
	return s.target, s.failure
}
