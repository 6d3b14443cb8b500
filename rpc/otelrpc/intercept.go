package otelrpc

import (
	"cmp"
	"context"
	"errors"
	"io"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// errPanicked is the result of a call until it returns another.
var errPanicked = status.Error(codes.Internal, "the call panicked")

// A client is an end with one target.
type client struct {
	*end
	server func() []attribute.KeyValue
}

func (e *client) unary(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (reply any, err error) {
	ctx, c := e.startClient(ctx, m)
	err = errPanicked
	defer func() { c.finish(err) }()
	return next(ctx, req)
}

func (e *client) stream(ctx context.Context, m *rpc.Method, next rpc.StreamClientNext) (rpc.ClientStream, error) {
	ctx, c := e.startClient(ctx, m)
	s, err := next(ctx)
	if err != nil {
		c.finish(err)
		return nil, err
	}
	return &clientStream{s, c, m, context.AfterFunc(ctx, func() { c.finish(ctx.Err()) })}, nil
}

func (e *client) startClient(ctx context.Context, m *rpc.Method) (context.Context, *call) {
	ctx, c := e.start(ctx, m, e.server(), 0)
	ctx, c.times = rpc.ObserveTimes(ctx)
	md, ok := metadata.FromOutgoingContext(ctx) // it is a copy
	if !ok {
		md = metadata.MD{}
	}
	e.propagator.Inject(ctx, carrier(md))
	return rpc.ObservePaths(metadata.NewOutgoingContext(ctx, md), c.carriedBy), c
}

// A clientStream ends its span when the caller learns that the call has ended.
type clientStream struct {
	rpc.ClientStream
	call    *call
	method  *rpc.Method
	unwatch func() bool
}

func (s *clientStream) Send(req any) error {
	err := s.ClientStream.Send(req)
	if err != nil && !errors.Is(err, io.EOF) {
		s.finish(err)
	}
	return err
}

func (s *clientStream) Recv() (any, error) {
	reply, err := s.ClientStream.Recv()
	if err == io.EOF { //nolint:errorlint // a failure may have it as its cause
		s.finish(nil)
	} else if err != nil || !s.method.ServerStreams {
		s.finish(err)
	}
	return reply, err
}

func (s *clientStream) finish(err error) {
	s.unwatch()
	s.call.finish(err)
}

func (e *end) unaryServer(ctx context.Context, m *rpc.Method, req any, next rpc.UnaryNext) (reply any, err error) {
	ctx, c := e.startServer(ctx, m)
	err = errPanicked
	defer func() { c.handled(err) }()
	return next(ctx, req)
}

func (e *end) streamServer(ctx context.Context, m *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) (err error) {
	ctx, c := e.startServer(ctx, m)
	err = errPanicked
	defer func() { c.handled(err) }()
	if info, _ := rpc.InfoOf(ctx); info.Path == nil {
		s = hostedStream{s, c}
	}
	return next(ctx, s)
}

// A hostedStream is a server's stream over HTTP/2. gRPC ends the call at the first
// message that fails, whatever the handler then returns.
type hostedStream struct {
	rpc.ServerStream
	call *call
}

func (s hostedStream) Send(reply any) error { return s.check(s.ServerStream.Send(reply)) }

func (s hostedStream) Recv() (any, error) {
	req, err := s.ServerStream.Recv()
	return req, s.check(err)
}

func (s hostedStream) check(err error) error {
	if err != nil && !errors.Is(err, io.EOF) {
		s.call.finish(err)
	}
	return err
}

func (e *end) startServer(ctx context.Context, m *rpc.Method) (context.Context, *call) {
	// Over HTTP/2, otelgrpc may have begun a span already.
	if md, ok := metadata.FromIncomingContext(ctx); ok && !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = e.propagator.Extract(ctx, carrier(md))
	}
	info, _ := rpc.InfoOf(ctx)
	t, _ := rpc.ServerTimes(ctx)
	waited := t.Quota + t.Network + t.Queue + t.Handler
	if info.Path != nil {
		ctx, c := e.start(ctx, m, e.links.find(info.Path, e.kind).local, waited)
		c.carriedBy(info.Path)
		return ctx, c
	}
	ctx, c := e.start(ctx, m, localAttributes(info.Conn), waited)
	if c.span.IsRecording() {
		c.span.SetAttributes(describe(info.Conn)...)
	}
	return ctx, c
}

// handled ends a server's span once the call's status is final: the server may yet
// refuse what the handler gave it.
func (c *call) handled(err error) {
	waits := rpc.AtEnd(c.ctx, func(final error) { c.finish(cmp.Or(final, err)) })
	if !waits {
		c.finish(err)
	}
}

// A carrier lets a propagator use metadata.
type carrier metadata.MD

func (c carrier) Set(key, value string)      { metadata.MD(c).Set(key, value) }
func (c carrier) Values(key string) []string { return metadata.MD(c).Get(key) }

func (c carrier) Get(key string) string {
	if values := c.Values(key); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c carrier) Keys() (keys []string) {
	for key := range c {
		keys = append(keys, key)
	}
	return keys
}
