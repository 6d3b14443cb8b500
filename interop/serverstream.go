package interop

import (
	"context"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// A messageStream is the part of a grpc.ServerStream that moves messages.
type messageStream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// A serverStream is a streaming call as gRPC's stubs and interceptors see it.
type serverStream struct {
	messageStream
	ctx    context.Context
	events *statsCall
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SetHeader(md metadata.MD) error {
	md, err := grpcmeta.Outgoing(md)
	if err != nil {
		return err
	}
	return grpc.SetHeader(s.ctx, md)
}

func (s *serverStream) SendHeader(md metadata.MD) error {
	md, err := grpcmeta.Outgoing(md)
	if err != nil {
		return err
	}
	if err := grpc.SendHeader(s.ctx, md); err != nil {
		return err
	}
	s.events.headerSent()
	return nil
}

// SetTrailer cannot refuse md. If it is not valid, the client fails the call.
func (s *serverStream) SetTrailer(md metadata.MD) {
	_ = grpc.SetTrailer(s.ctx, grpcmeta.Normalize(md)) // it fails only after the end
}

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
	s.below.target = nil
	if err != nil {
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

// A viewStream is one of gRPC's streams as verbatim-gen's handlers see it. It receives
// into a pointer to a view, so that gRPC's interceptors can read each request.
type viewStream struct {
	messages messageStream
	route    *rpc.Route
}

func (s viewStream) Send(reply any) error {
	m, err := outgoing(s.route.Method, s.route.Codec, reply)
	if err != nil {
		return err
	}
	return s.messages.SendMsg(m)
}

func (s viewStream) Recv() (any, error) { return recvView(s.messages.RecvMsg, s.route) }

func recvView(recv func(any) error, r *rpc.Route) (any, error) {
	if r.View == nil {
		req := &coded{codec: r.Codec}
		err := recv(req)
		return req.value, err
	}
	p := reflect.New(reflect.TypeOf(r.View(serde.Table{})))
	if err := recv(p.Interface()); err != nil {
		return nil, err
	}
	return p.Elem().Interface(), nil
}

// viewMessages is the reverse of a viewStream.
type viewMessages struct{ stream rpc.ServerStream }

func (s viewMessages) SendMsg(m any) error {
	switch v := m.(type) {
	case emptyTable:
		m = nil
	case *coded:
		m = v.value
	}
	return s.stream.Send(m)
}

func (s viewMessages) RecvMsg(m any) error {
	req, err := s.stream.Recv()
	if err != nil {
		return err
	}
	if c, ok := m.(*coded); ok {
		c.value = req
		return nil
	}
	if req == nil || reflect.TypeOf(m) != reflect.PointerTo(reflect.TypeOf(req)) {
		return status.Errorf(codes.Internal, "an interceptor asked for a %T, and the method takes a %T", m, req)
	}
	reflect.ValueOf(m).Elem().Set(reflect.ValueOf(req))
	return nil
}
