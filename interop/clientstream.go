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
	// intercepted leads through package rpc's interceptors.
	intercepted rpc.ClientStream

	ctx    context.Context
	cancel context.CancelFunc
	once   sync.Once
}

var errConnClosed = status.Error(codes.Canceled, "the connection has been closed")

func (cc *clientConn) openStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts []grpc.CallOption) (grpc.ClientStream, error) {
	c := cc.newCall(rpc.Method{Name: method, ClientStreams: desc.ClientStreams, ServerStreams: desc.ServerStreams}, opts)
	c.isStream = true
	ctx, err := c.begin(ctx)
	if err != nil {
		c.finish(nil, nil, err)
		return nil, err
	}
	s := &clientStream{call: c}
	s.ctx, s.cancel = context.WithCancel(ctx)
	options := c.options()
	s.intercepted, err = rpc.OpenStream(s.ctx, cc.caller, &c.method, c, options[:]...)
	if err != nil {
		s.cancel()
		c.finish(nil, nil, err)
		return nil, err
	}
	c.stream = s.intercepted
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
		s.call.reportRequest()
	case !errors.Is(err, io.EOF):
		s.finish(err)
	case !s.call.method.ClientStreams:
		return nil // the stub would give up the stream, and lose its status
	}
	return err
}

func (s *clientStream) RecvMsg(m any) error {
	s.call.target = m
	got, err := s.intercepted.Recv()
	s.call.target = nil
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
