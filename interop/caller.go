package interop

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// Caller lets the clients that verbatim-gen makes call a gRPC server through cc.
// That server has flatc's stubs of the same schema, or comes from [NewGRPCServer].
// Of opts, only interceptors apply, such as those of package otelrpc. [rpc.NotExecuted]
// is false of all its errors, since gRPC does not say whether a call ran.
//
// As always, a request's memory is the caller's again when the call or Send
// returns. gRPC cannot promise that, so requests are copied once.
func Caller(cc grpc.ClientConnInterface, opts ...rpc.DialOption) rpc.Caller {
	return rpc.NewCaller(grpcCarrier{cc}, addressOf(cc), opts...)
}

// addressOf returns the endpoint of a connection's target: what follows any scheme and authority.
func addressOf(cc grpc.ClientConnInterface) string {
	conn, ok := cc.(interface{ CanonicalTarget() string })
	if !ok {
		return ""
	}
	target, err := url.Parse(conn.CanonicalTarget())
	if err != nil {
		return ""
	}
	if target.Scheme == "unix" {
		return target.Path
	}
	return strings.TrimPrefix(target.Path, "/")
}

type grpcCarrier struct{ cc grpc.ClientConnInterface }

func (c grpcCarrier) Call(ctx context.Context, call rpc.CarriedCall, req any) (any, error) {
	reply := coded{codec: call.Codec}
	message, err := outgoing(call.Method, call.Codec, req)
	if err == nil {
		err = c.cc.Invoke(normalized(ctx), call.Method.Name, message, &reply, grpcOptions(call)...)
	}
	if err != nil {
		return nil, reply.explain(err)
	}
	return reply.value, nil
}

// normalized makes the keys of outgoing metadata lower case, as package rpc does.
func normalized(ctx context.Context) context.Context {
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		return metadata.NewOutgoingContext(ctx, md)
	}
	return ctx
}

func (c grpcCarrier) OpenStream(ctx context.Context, call rpc.CarriedCall) (rpc.ClientStream, error) {
	m := call.Method
	desc := &grpc.StreamDesc{ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams}
	_, desc.StreamName = splitMethod(m.Name)
	s, err := c.cc.NewStream(normalized(ctx), desc, m.Name, grpcOptions(call)...)
	if err != nil {
		return nil, err
	}
	return carriedStream{s, m, call.Codec}, nil
}

func grpcOptions(o rpc.CarriedCall) []grpc.CallOption {
	opts := []grpc.CallOption{grpc.ForceCodecV2(Codec{}), grpc.StaticMethod()}
	if o.Header != nil {
		*o.Header = nil // gRPC would leave an earlier call's there if this one cannot start
		opts = append(opts, grpc.Header(o.Header))
	}
	if o.Trailer != nil {
		*o.Trailer = nil
		opts = append(opts, grpc.Trailer(o.Trailer))
	}
	if o.WaitForReady {
		opts = append(opts, grpc.WaitForReady(true))
	}
	return opts
}

// A carriedStream is a gRPC client's stream as verbatim-gen's clients see it.
type carriedStream struct {
	grpc.ClientStream
	method *rpc.Method
	codec  rpc.Codec
}

func (s carriedStream) Send(req any) error {
	message, err := outgoing(s.method, s.codec, req)
	if err == nil {
		err = s.SendMsg(message)
	}
	if !s.method.ClientStreams && (err == nil || errors.Is(err, io.EOF)) {
		return s.CloseSend() // gRPC's interceptors expect it
	}
	return err
}

func (s carriedStream) Recv() (any, error) {
	reply := coded{codec: s.codec}
	if err := s.RecvMsg(&reply); err != nil {
		return nil, reply.explain(err)
	}
	return reply.value, nil
}
