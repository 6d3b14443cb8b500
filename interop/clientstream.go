package interop

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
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

func (cc *clientConn) openStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c := newClientCall(rpc.Method{Name: method, ClientStreams: desc.ClientStreams, ServerStreams: desc.ServerStreams}, opts)
	s := &clientStream{call: c}
	s.ctx, s.cancel = context.WithCancel(ctx)
	var err error
	s.intercepted, err = core.InterceptStream(cc.caller, &c.method, func(ctx context.Context) (rpc.ClientStream, error) {
		raw, err := core.OpenStream(ctx, cc.caller, &c.method, &c.Call, c.options)
		if err != nil {
			return nil, err
		}
		return replyDecoder{raw, s}, nil
	})(s.ctx)
	if err != nil {
		s.finish(err)
		return nil, err
	}
	if len(c.onFinish) > 0 {
		context.AfterFunc(s.ctx, func() { s.finish(status.FromContextError(s.ctx.Err()).Err()) })
	}
	return s, nil
}

func (s *clientStream) finish(err error) {
	s.once.Do(func() { s.call.notify(err) })
	s.cancel()
}

func (s *clientStream) Context() context.Context { return s.ctx }
func (s *clientStream) Trailer() metadata.MD     { return s.intercepted.Trailer() }
func (s *clientStream) CloseSend() error         { return s.intercepted.CloseSend() }

// Header leaves it to RecvMsg to say why a call ended without one, as gRPC's does.
func (s *clientStream) Header() (metadata.MD, error) {
	md, err := s.intercepted.Header()
	if md == nil && err == nil {
		md = metadata.MD{}
	}
	return md, nil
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
	if err == nil && s.call.method.ServerStreams {
		return nil
	}
	if s.call.reportMetadata(); err == io.EOF { //nolint:errorlint // it is never wrapped
		s.finish(nil)
	} else {
		s.finish(err)
	}
	return err
}

// A replyDecoder is the same call as package rpc's interceptors see it.
type replyDecoder struct {
	rpc.ClientStream
	s *clientStream
}

func (d replyDecoder) Send(req any) error { return d.ClientStream.Send(foreign(req, d.s.call.maxSend)) }

func (d replyDecoder) Recv() (any, error) {
	s := d.s
	if s.failure != nil {
		return nil, s.failure
	}
	if _, err := d.ClientStream.Recv(); err != nil {
		return nil, err
	}
	s.failure = s.call.decodeReply(s.target)
	return s.target, s.failure
}
