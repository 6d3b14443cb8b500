package interop

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A messageStream is the part of a grpc.ServerStream that moves messages.
type messageStream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

func (h *stubHandler) ServeStream(ctx context.Context, raw rpc.ServerStream, around rpc.StreamServerInterceptor) error {
	s := &requestDecoder{raw: raw, handler: h}
	err := h.serveStream(h.context(ctx), s, around)
	switch failure := s.failure.Load(); {
	case failure != nil:
		return *failure
	case err == nil && !h.method.ServerStreams && !s.replied:
		return status.Errorf(codes.Internal, "the handler of %s returned without a reply; call SendAndClose", h.method.Name)
	}
	return err
}

// serveStream runs around, and then the stub with the registrar's interceptors.
func (h *stubHandler) serveStream(ctx context.Context, messages messageStream, around rpc.StreamServerInterceptor) error {
	if around == nil {
		return h.stream(h.impl, &serverStream{messages, ctx})
	}
	below := &untypedStream{messages: messages}
	return around(ctx, &h.method, below, func(ctx context.Context, intercepted rpc.ServerStream) error {
		return h.stream(h.impl, &serverStream{interceptedStream{intercepted, below}, ctx})
	})
}

// A serverStream is a streaming call as one of gRPC's stubs sees it.
type serverStream struct {
	messageStream
	ctx context.Context
}

func (s *serverStream) Context() context.Context        { return s.ctx }
func (s *serverStream) SetHeader(md metadata.MD) error  { return grpc.SetHeader(s.ctx, md) }
func (s *serverStream) SendHeader(md metadata.MD) error { return grpc.SendHeader(s.ctx, md) }
func (s *serverStream) SetTrailer(md metadata.MD)       { _ = grpc.SetTrailer(s.ctx, md) } // it fails only after the end

// An interceptedStream leads a stub's messages through package rpc's interceptors.
// Their Recv takes no argument, so the message to fill goes around them.
type interceptedStream struct {
	rpc.ServerStream
	below *untypedStream
}

func (s interceptedStream) SendMsg(m any) error { return s.Send(m) }

func (s interceptedStream) RecvMsg(m any) error {
	s.below.target = m
	got, err := s.Recv()
	if s.below.target = nil; err != nil {
		return err
	}
	return sameMessage(got, m)
}

// An untypedStream is what package rpc's interceptors are given.
type untypedStream struct {
	messages messageStream
	// target is the argument of the RecvMsg in progress.
	target any
}

func (s *untypedStream) Send(reply any) error { return s.messages.SendMsg(reply) }

func (s *untypedStream) Recv() (any, error) {
	if s.target == nil {
		return nil, status.Error(codes.Internal, "an interceptor read ahead of the handler, and only gRPC's stub knows the request's type")
	}
	return s.target, s.messages.RecvMsg(s.target)
}

// A requestDecoder is the messageStream of a call on one of Verbatim's transports.
type requestDecoder struct {
	raw      rpc.ServerStream
	handler  *stubHandler
	received bool
	replied  bool
	// failure is why a message was lost. It ends the call, whatever the handler returns.
	failure atomic.Pointer[error]
}

func (s *requestDecoder) RecvMsg(m any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	body, err := s.raw.Recv()
	if errors.Is(err, io.EOF) && !s.received && !s.handler.method.ClientStreams {
		return status.Error(codes.InvalidArgument, "the call has no request")
	} else if err != nil {
		return err
	}
	s.received = true
	return s.fail(s.handler.decodeRequest(body.([]byte), m))
}

func (s *requestDecoder) SendMsg(m any) error {
	if s.handler.method.ServerStreams {
		return s.raw.Send(foreign(m, serde.MaxSize))
	}
	reply, err := encodeNow(m, true)
	if err != nil {
		return s.fail(err)
	}
	s.replied = true
	return s.raw.Send(reply)
}

func (s *requestDecoder) fail(err error) error {
	if err != nil {
		s.failure.CompareAndSwap(nil, new(err))
	}
	return err
}
