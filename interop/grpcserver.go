package interop

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// NewGRPCServer returns a gRPC server, for stock clients over HTTP/2, of the
// services that have been registered with srv so far. More can be registered with
// it directly. It uses [Codec].
//
// It has srv's [rpc.TLS], and its limits on messages, metadata, concurrent calls,
// connections and the time of a handshake, unless opts replace them. [grpc.Creds] replaces
// the limit on connections too. A call passes the interceptors
// among opts, and then srv's own. It is started and stopped on its own.
func NewGRPCServer(srv *rpc.Server, opts ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(inherited(core.Safeguards(srv)), opts...)...)
	handlers, aroundUnary, aroundStream := core.Handlers(srv)
	services := map[string]*grpc.ServiceDesc{}
	for _, handler := range handlers {
		h := &exposed{aroundUnary: aroundUnary, aroundStream: aroundStream, logger: core.Logger(srv)}
		var foreign any
		h.method, h.view, h.unary, h.stream, foreign = core.Unpack(handler)
		h.stub, _ = foreign.(*stubHandler)

		service, name := splitMethod(h.method.Name)
		if services[service] == nil {
			services[service] = &grpc.ServiceDesc{ServiceName: service}
		}
		if desc, m := services[service], h.method; m.ClientStreams || m.ServerStreams {
			desc.Streams = append(desc.Streams,
				grpc.StreamDesc{StreamName: name, ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams, Handler: h.serveStream})
		} else {
			desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: name, Handler: h.serveUnary})
		}
	}
	for _, desc := range services {
		server.RegisterService(desc, nil)
	}
	return server
}

// headerAllowance is for the headers that HTTP/2 counts beside a call's metadata.
const headerAllowance = 1 << 10

// inherited leaves gRPC its own default for the largest message: no budget bounds
// what its server holds, so rpc's would be unsafe there.
func inherited(s bridge.Safeguards) []grpc.ServerOption {
	opts := []grpc.ServerOption{
		grpc.ForceServerCodecV2(Codec{}),
		grpc.MaxConcurrentStreams(uint32(min(s.MaxCalls, math.MaxInt32))),
		grpc.MaxHeaderListSize(uint32(min(s.MaxMetadata, math.MaxInt32)) + headerAllowance),
		grpc.Creds(newDoorman(s)),
		grpc.ConnectionTimeout(cmp.Or(s.HandshakeTimeout, silenceLimit)),
	}
	if s.MaxMessage > 0 {
		opts = append(opts, grpc.MaxRecvMsgSize(s.MaxMessage))
	}
	return opts
}

// An exposed is one of an rpc.Server's handlers as a gRPC server runs it.
type exposed struct {
	method       *rpc.Method
	aroundUnary  rpc.UnaryInterceptor
	aroundStream rpc.StreamServerInterceptor
	logger       *slog.Logger
	// It has stub if it came through Registrar, and otherwise the rest.
	stub   *stubHandler
	view   func(serde.Table) any
	unary  rpc.UnaryNext
	stream rpc.StreamServerNext
}

func (h *exposed) serveUnary(_ any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (reply any, err error) { //nolint:revive // the signature is gRPC's
	ctx, call := host(ctx, h.method)
	defer func() {
		if err != nil {
			call.release()
		}
	}()
	defer h.recover(&err)
	if reply, err = h.runUnary(ctx, decode, outer); err != nil {
		return nil, err
	}
	return call.encode(reply)
}

func (h *exposed) runUnary(ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (any, error) {
	if h.stub != nil {
		return h.stub.serveUnary(ctx, decode, outer, h.aroundUnary)
	}
	req := incoming{typ: h.method.Request}
	if err := decode(&req); err != nil {
		return nil, err
	}
	if chain := chainUnaryServer(outer, asGRPC(h.method, h.aroundUnary)); chain != nil {
		return chain(ctx, h.view(req.table), &grpc.UnaryServerInfo{FullMethod: h.method.Name}, grpc.UnaryHandler(h.unary))
	}
	return h.unary(ctx, h.view(req.table))
}

func (h *exposed) serveStream(_ any, s grpc.ServerStream) (err error) {
	ctx, call := host(s.Context(), h.method)
	defer call.release()
	defer h.recover(&err)
	switch views := (viewStream{s, h}); {
	case h.stub != nil:
		return h.stub.serveStream(ctx, s, h.aroundStream)
	case h.aroundStream != nil:
		return h.aroundStream(ctx, h.method, views, h.stream)
	default:
		return h.stream(ctx, views)
	}
}

// recover keeps the promise that a handler's panic fails only its call. gRPC would
// let it end the process.
func (h *exposed) recover(err *error) {
	if v := recover(); v != nil {
		h.logger.Error("rpc: a handler panicked", "method", h.method.Name, "panic", v, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "the handler of %s panicked; the server's log has the details", h.method.Name)
	}
}

// A viewStream is a gRPC server's stream as verbatim-gen's handlers see it.
type viewStream struct {
	stream  grpc.ServerStream
	handler *exposed
}

func (s viewStream) Send(reply any) error { return sendDetached(s.stream, reply) }

func (s viewStream) Recv() (any, error) {
	req := incoming{typ: s.handler.method.Request}
	if err := s.stream.RecvMsg(&req); err != nil {
		return nil, err
	}
	return s.handler.view(req.table), nil
}

// sendDetached sends one of verbatim-gen's messages, of which nil is the empty
// table, and gives its memory back as it returns.
func sendDetached(s messageStream, v any) error {
	m, ok := v.(serde.Message)
	if !ok && v != nil {
		return status.Errorf(codes.Internal, "an interceptor passed on a value of type %T, which is not what the method takes or gives", v)
	}
	return s.SendMsg(&outgoing{message: m, detach: true})
}
