package interop

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Caller lets the clients that verbatim-gen makes call a gRPC server through cc.
// Of opts, only interceptors apply, such as those of package otelrpc.
//
// As always, a request's memory is the caller's again when the call or Send
// returns. gRPC cannot promise that, so requests are copied once.
func Caller(cc grpc.ClientConnInterface, opts ...rpc.DialOption) rpc.Caller {
	return core.NewCaller(grpcCarrier{cc}, opts)
}

type grpcCarrier struct{ cc grpc.ClientConnInterface }

func (c grpcCarrier) Call(ctx context.Context, m *rpc.Method, req serde.Message, o bridge.CallOptions) (serde.Table, error) {
	reply := incoming{typ: m.Reply, into: o.Into}
	message, err := schemaMessage(req)
	if err == nil {
		err = c.cc.Invoke(normalized(ctx), m.Name, message, &reply, grpcOptions(o)...)
	}
	return reply.table, reply.explain(err)
}

// normalized makes the keys of outgoing metadata lower case, as package rpc does.
func normalized(ctx context.Context) context.Context {
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		return metadata.NewOutgoingContext(ctx, md)
	}
	return ctx
}

func (c grpcCarrier) OpenStream(ctx context.Context, m *rpc.Method, view func(serde.Table) any, o bridge.CallOptions) (rpc.ClientStream, error) {
	desc := &grpc.StreamDesc{ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams}
	_, desc.StreamName = splitMethod(m.Name)
	s, err := c.cc.NewStream(normalized(ctx), desc, m.Name, grpcOptions(o)...)
	if err != nil {
		return nil, err
	}
	return carriedStream{s, m, view, o.Into}, nil
}

func grpcOptions(o bridge.CallOptions) []grpc.CallOption {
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
	view   func(serde.Table) any
	into   []byte
}

func (s carriedStream) Send(req any) error {
	message, err := schemaMessage(req)
	if err == nil {
		err = s.SendMsg(message)
	}
	if !s.method.ClientStreams && (err == nil || errors.Is(err, io.EOF)) {
		return s.CloseSend() // gRPC's interceptors expect it
	}
	return err
}

func (s carriedStream) Recv() (any, error) {
	reply := incoming{typ: s.method.Reply, into: s.into}
	if err := s.RecvMsg(&reply); err != nil {
		return nil, reply.explain(err)
	}
	return s.view(reply.table), nil
}
