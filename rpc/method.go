package rpc

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A Method describes one method of a service. Generated code declares them.
type Method struct {
	// Name has the form "/namespace.Service/Method".
	Name                         string
	ClientStreams, ServerStreams bool
	// Request and Reply are nil if the method has no schema. Interceptors then see the
	// messages of its [Codec].
	Request, Reply *serde.Type
}

func (m *Method) streams() bool { return m.ClientStreams || m.ServerStreams }

// A Service is a set of handlers.
type Service struct {
	Name     string
	Handlers []Handler
	// Impl, which may be nil, is what gRPC's interceptors are told implements the service.
	Impl any
	// Rewrap, if it is set, replaces the server's wrapper, which is nil at first. That is
	// applied to all the server's routes, whenever they are registered.
	Rewrap func(earlier Wrapper) Wrapper
}

// A Registrar serves services. [*Server] is one.
type Registrar interface {
	Register(Service)
}

// A Handler is a method and its implementation.
type Handler struct {
	route Route
	// direct is the Unary of a generated handler, with nothing boxed.
	direct func(context.Context, serde.Table) (serde.Message, error)
}

// UnaryHandler makes the handler of a method with one request and one reply.
func UnaryHandler[Req serde.View, Reply serde.Message](m *Method, f func(context.Context, Req) (Reply, error)) Handler {
	h := generatedHandler[Req](m, nil)
	h.direct = func(ctx context.Context, t serde.Table) (serde.Message, error) { return f(ctx, Req(t)) }
	h.route.Unary = func(ctx context.Context, boxed any) (any, error) {
		req, err := unbox[Req](boxed, nil)
		if err != nil {
			return nil, err
		}
		return f(ctx, req)
	}
	return h
}

// ServerStreamHandler makes the handler of a method with a stream of replies.
func ServerStreamHandler[Req serde.View, Reply serde.Message](m *Method, f func(context.Context, Req, *Sender[Reply]) error) Handler {
	return generatedHandler[Req](m, func(ctx context.Context, s ServerStream) error {
		req, err := (&Receiver[Req]{s}).Recv()
		if err != nil {
			return noRequest(err)
		}
		return f(ctx, req, &Sender[Reply]{s})
	})
}

// ClientStreamHandler makes the handler of a method with a stream of requests.
func ClientStreamHandler[Req serde.View, Reply serde.Message](m *Method, f func(context.Context, *Receiver[Req]) (Reply, error)) Handler {
	return generatedHandler[Req](m, func(ctx context.Context, s ServerStream) error {
		reply, err := f(ctx, &Receiver[Req]{s})
		if err != nil {
			return err
		}
		return s.Send(reply)
	})
}

// BidiStreamHandler makes the handler of a method with a stream each way.
func BidiStreamHandler[Req serde.View, Reply serde.Message](m *Method, f func(context.Context, *Receiver[Req], *Sender[Reply]) error) Handler {
	return generatedHandler[Req](m, func(ctx context.Context, s ServerStream) error {
		return f(ctx, &Receiver[Req]{s}, &Sender[Reply]{s})
	})
}

func generatedHandler[Req serde.View](m *Method, f StreamServerNext) Handler {
	return Handler{route: Route{Method: m, Codec: FlatBuffers[Req](m.Request), View: box[Req], Stream: f}}
}

// Unimplemented returns the error of a method that a server does not implement.
func Unimplemented(m *Method) error {
	return status.Errorf(codes.Unimplemented, "the server does not implement %s", m.Name)
}

// A Receiver is a handler's stream of requests.
type Receiver[Req serde.View] struct{ stream ServerStream }

// Recv returns the next request, or io.EOF after the last. It gives io.EOF only if
// every request has arrived, and so never for a cancelled upload. It may run beside
// Send, but not beside another Recv.
func (r *Receiver[Req]) Recv() (Req, error) {
	if s, plain := r.stream.(*serverStream); plain {
		req, err := s.recv((*tableCodec)(s.ctx.method.Request))
		return Req(req.table), err
	}
	return unbox[Req](r.stream.Recv())
}

// A Sender is a handler's stream of replies.
type Sender[Reply serde.Message] struct{ stream ServerStream }

// Send queues a reply, waiting only while the client is too far behind. When it
// returns, the reply's memory is the caller's again. It may run beside Recv, but
// not beside another Send.
func (s *Sender[Reply]) Send(reply Reply) error { return s.stream.Send(reply) }
