package rpc

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A BidiStreamCall is a call with a stream each way. One goroutine may send
// while another receives.
//
// A streaming call holds resources at both ends until the server ends it or its
// context is cancelled.
type BidiStreamCall[Req serde.Message, Reply serde.View] struct{ stream ClientStream }

// CallBidiStream starts a call with a stream each way. Generated clients use it.
func CallBidiStream[Req serde.Message, Reply serde.View](ctx context.Context, c Caller, m *Method, opts ...CallOption) (*BidiStreamCall[Req, Reply], error) {
	s, err := OpenStream(ctx, c, m, FlatBuffers[Reply](m.Reply), opts...)
	if err != nil {
		return nil, err
	}
	return &BidiStreamCall[Req, Reply]{s}, nil
}

// Send queues a request, waiting only while the server is too far behind. When it
// returns, the request's memory is the caller's again. It returns io.EOF if the
// call has ended, and Recv then says how.
//
// A message that is sent alone leaves at once. Those that follow each other closely
// leave together, and after a run of hundreds the last may wait up to a millisecond.
func (c *BidiStreamCall[Req, Reply]) Send(req Req) error { return c.stream.Send(req) }

// CloseSend tells the server that no more requests follow.
func (c *BidiStreamCall[Req, Reply]) CloseSend() error { return c.stream.CloseSend() }

// Recv returns the next reply. After the last it returns io.EOF if the call
// succeeded, and otherwise its error.
func (c *BidiStreamCall[Req, Reply]) Recv() (Reply, error) { return recvReply[Reply](c.stream) }

// Header waits for the server's header metadata.
func (c *BidiStreamCall[Req, Reply]) Header() (metadata.MD, error) { return c.stream.Header() }

// Trailer returns the server's trailer metadata, once Recv has returned an error.
func (c *BidiStreamCall[Req, Reply]) Trailer() metadata.MD { return c.stream.Trailer() }

// A ServerStreamCall is a call with a stream of replies. Its methods are as on
// [BidiStreamCall].
type ServerStreamCall[Reply serde.View] struct{ stream ClientStream }

// CallServerStream starts a call with a stream of replies. Generated clients use it.
func CallServerStream[Reply serde.View](ctx context.Context, c Caller, m *Method, req serde.Message, opts ...CallOption) (*ServerStreamCall[Reply], error) {
	s, err := OpenStream(ctx, c, m, FlatBuffers[Reply](m.Reply), opts...)
	if err != nil {
		return nil, err
	}
	if err := s.Send(req); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &ServerStreamCall[Reply]{s}, nil
}

// Recv returns the next reply, or io.EOF after the last.
func (c *ServerStreamCall[Reply]) Recv() (Reply, error) { return recvReply[Reply](c.stream) }

// Header waits for the server's header metadata.
func (c *ServerStreamCall[Reply]) Header() (metadata.MD, error) { return c.stream.Header() }

// Trailer returns the server's trailer metadata, once Recv has returned an error.
func (c *ServerStreamCall[Reply]) Trailer() metadata.MD { return c.stream.Trailer() }

// A ClientStreamCall is a call with a stream of requests. Its methods are as on
// [BidiStreamCall].
type ClientStreamCall[Req serde.Message, Reply serde.View] struct{ stream ClientStream }

// CallClientStream starts a call with a stream of requests. Generated clients use it.
func CallClientStream[Req serde.Message, Reply serde.View](ctx context.Context, c Caller, m *Method, opts ...CallOption) (*ClientStreamCall[Req, Reply], error) {
	s, err := OpenStream(ctx, c, m, FlatBuffers[Reply](m.Reply), opts...)
	if err != nil {
		return nil, err
	}
	return &ClientStreamCall[Req, Reply]{s}, nil
}

// Send queues a request. After io.EOF, CloseAndRecv says how the call ended.
func (c *ClientStreamCall[Req, Reply]) Send(req Req) error { return c.stream.Send(req) }

// CloseAndRecv ends the requests and waits for the reply.
func (c *ClientStreamCall[Req, Reply]) CloseAndRecv() (Reply, error) {
	if err := c.stream.CloseSend(); err != nil {
		return Reply{}, err
	}
	return recvReply[Reply](c.stream)
}

// Header waits for the server's header metadata.
func (c *ClientStreamCall[Req, Reply]) Header() (metadata.MD, error) { return c.stream.Header() }

// Trailer returns the server's trailer metadata, once CloseAndRecv has returned.
func (c *ClientStreamCall[Req, Reply]) Trailer() metadata.MD { return c.stream.Trailer() }

func recvReply[Reply serde.View](stream ClientStream) (Reply, error) {
	if s, plain := stream.(*clientStream); plain {
		err := s.recv((*tableCodec)(s.method.Reply))
		reply := Reply(s.input.table)
		s.input.table = serde.Table{}
		return reply, err
	}
	return unbox[Reply](stream.Recv())
}
