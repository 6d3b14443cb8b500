package rpc

import (
	"cmp"
	"context"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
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
	ctx context.Context
	// unwatch stops the watch on ctx.
	unwatch    func() bool
	sendClosed bool

	// mu guards what the sending goroutine and others learn of the call's end.
	mu           sync.Mutex
	failure      error
	finalTrailer metadata.MD
}

// OpenStream starts a streaming call with a codec.
func OpenStream(ctx context.Context, c Caller, m *Method, codec Codec, opts ...CallOption) (ClientStream, error) {
	options := CallOption{codec: codec}
	options.add(opts)
	if err := options.check(m); err != nil {
		return nil, err
	}
	return c.configuration().interceptStream(m, func(ctx context.Context) (ClientStream, error) {
		return c.openStream(ctx, m, options)
	})(ctx)
}

func (c *Conn) openStream(ctx context.Context, m *Method, options CallOption) (ClientStream, error) {
	s := &clientStream{ctx: ctx}
	s.conn, s.method, s.options, s.stream.Placer = c, m, options, &s.clientCall
	opening, err := s.opening(ctx, nil, false)
	if err != nil {
		return nil, err
	}
	if err := c.core.Open(&s.stream, opening); err != nil {
		return nil, s.broken(ctx, err)
	}
	s.unwatch = context.AfterFunc(ctx, s.stream.Close)
	return s, nil
}

// abort ends the call from this side, and returns err.
func (s *clientStream) abort(err error) error {
	s.mu.Lock()
	s.failure = cmp.Or(s.failure, err)
	s.mu.Unlock()
	s.unwatch()
	s.stream.Close()
	return err
}

// outcome returns the error with which the call was aborted, or else err.
func (s *clientStream) outcome(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.failure, err)
}

func (s *clientStream) Send(req any) error {
	switch {
	case s.sendClosed:
		return errorf(codes.Internal, "Send was called after CloseSend")
	case s.ctx.Err() != nil:
		return io.EOF
	}
	s.sendClosed = !s.method.ClientStreams
	m, err := encode(nil, "", s.options.codec, req, s.conn.peer)
	if err != nil {
		return s.abort(err)
	}
	if s.stream.Send(m, s.sendClosed, s.ctx.Done()) != nil {
		return io.EOF
	}
	return nil
}

func (s *clientStream) CloseSend() error {
	// After a cancellation Send may have dropped requests, so the handler must not see a clean end.
	if s.sendClosed || s.ctx.Err() != nil {
		s.sendClosed = true
		return nil
	}
	s.sendClosed = true
	m, err := encode(new(header), "", nil, nil, s.conn.peer)
	if err == nil {
		s.stream.Post(m, true)
	}
	return err
}

func (s *clientStream) Recv() (any, error) {
	err := s.recv(s.options.codec)
	reply := s.value
	s.value, s.input.table = nil, serde.Table{}
	return reply, err
}

// recv leaves the next reply as decode does.
func (s *clientStream) recv(codec Codec) (err error) {
	in, only := &s.input, !s.method.ServerStreams && s.end == nil
	if s.end != nil {
		err = s.end
	} else {
		var r core.Received
		err = s.stream.Recv(&r, s.ctx.Done())
		switch {
		case only:
			in.received, err = s.only(s.ctx, &r, err)
		case err == nil && !r.End && len(r.Header) == 0: // as for most replies
			in.body, in.buffer, s.replied = r.Body, r.Buffer, true
		default:
			in.received, err = s.firstOf(s.ctx, &r, err)
		}
	}
	if err == nil {
		err = s.decode(codec)
	}
	if err == nil && !only {
		return nil
	}
	s.end = s.abort(s.outcome(cmp.Or(err, io.EOF)))
	s.mu.Lock()
	s.finalTrailer = s.trailer
	s.mu.Unlock()
	s.report()
	if err == nil {
		return nil
	}
	return s.end
}

func (s *clientStream) Header() (metadata.MD, error) {
	h, ok := s.firstHeader() // the end of ctx ends the stream, and so this wait
	switch {
	case !ok:
		return nil, s.outcome(s.broken(s.ctx, s.stream.Err()))
	case h.metadata == nil && h.status != nil:
		return nil, h.failure()
	}
	return h.metadata, nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.finalTrailer
}
