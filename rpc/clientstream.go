package rpc

import (
	"context"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A ClientStream is a client's streaming call as interceptors see it. Its methods
// are those of [BidiStreamCall].
type ClientStream interface {
	Send(req any) error
	CloseSend() error
	Recv() (reply any, err error)
	Header() (metadata.MD, error)
	Trailer() metadata.MD
}

type clientStream struct {
	clientCall
	ctx  context.Context
	out  outbox
	view func(serde.Table) any
	// answered is closed when the header is known.
	answered chan struct{}
	// unwatch stops the watch on ctx. The connection's mu guards it.
	unwatch func() bool

	sendClosed, replied bool
}

func openStream(ctx context.Context, c Caller, m *Method, view func(serde.Table) any, opts []CallOption) (ClientStream, error) {
	var options CallOption
	options.add(opts)
	if err := options.check(m); err != nil {
		return nil, err
	}
	return c.configuration().interceptStream(m, func(ctx context.Context) (ClientStream, error) {
		return c.openStream(ctx, m, view, options)
	})(ctx)
}

func (c *Conn) openStream(ctx context.Context, m *Method, view func(serde.Table) any, options CallOption) (ClientStream, error) {
	s := &clientStream{ctx: ctx, view: view, answered: make(chan struct{})}
	s.method, s.options, s.stream, s.in.ready = m, options, s, make(chan struct{}, 1)
	p, err := s.open(ctx, c, new(header), nil)
	if err != nil {
		return nil, err
	}
	s.out.init(c.transport, s.in.id)
	s.out.send(ctx, p, transports.Open)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls.Get(s.in.id) != nil || options.lease != nil {
		s.unwatch = context.AfterFunc(ctx, func() { s.abort(contextError(ctx)) })
	}
	return s, nil
}

func (s *clientStream) Send(req any) error {
	msg, err := unboxMessage(req, nil)
	switch {
	case err != nil:
		s.abort(err)
		return err
	case s.sendClosed:
		return errorf(codes.Internal, "Send was called after CloseSend")
	case !s.out.waitForRoom(s.ctx) || s.ctx.Err() != nil || s.in.ended() != nil:
		return io.EOF
	}
	s.sendClosed = !s.method.ClientStreams
	p, err := newParcel(&header{hasBody: true, last: s.sendClosed}, "", msg, s.conn.peerLimit)
	if err != nil {
		s.abort(err)
		return err
	}
	s.out.send(s.ctx, p, 0)
	return nil
}

func (s *clientStream) CloseSend() error {
	if s.sendClosed {
		return nil
	}
	s.sendClosed = true
	if s.ctx.Err() != nil {
		// Send may have dropped requests, so the handler must not see a clean end.
		return nil
	}
	p, err := newParcel(&header{last: true}, "", nil, 0)
	if err == nil {
		s.out.send(s.ctx, p, 0)
	}
	return err
}

func (s *clientStream) Recv() (any, error) {
	t, err := s.recv()
	if err != nil {
		return nil, err
	}
	return s.view(t), nil
}

func (s *clientStream) recv() (serde.Table, error) {
	if !s.method.ServerStreams && !s.replied {
		s.replied = true
		reply, err := s.takeOnly(s.ctx)
		if err == nil {
			s.abort(io.EOF)
		}
		return s.accept(&reply, err)
	}
	reply, err := s.in.take(s.ctx)
	if err == nil {
		var t serde.Table
		if t, err = s.verify(&reply); err == nil {
			return t, nil
		}
	}
	s.abort(err)
	s.report()
	return serde.Table{}, err
}

func (s *clientStream) Header() (metadata.MD, error) {
	<-s.answered // the end of ctx ends the call, which closes it too
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if err := s.in.ended(); s.header == nil && err != io.EOF { //nolint:errorlint // it is never wrapped
		return nil, err
	}
	return s.header, nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.trailer
}
