package rpc

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/serde"
)

// A Carrier takes a client's calls over a protocol of its own, as package interop does
// over HTTP/2.
type Carrier interface {
	Call(ctx context.Context, call CarriedCall, req any) (reply any, err error)
	OpenStream(ctx context.Context, call CarriedCall) (ClientStream, error)
}

// A CarriedCall is a call and its options. Its replies are what Codec decodes.
type CarriedCall struct {
	Method *Method
	Codec  Codec
	// Header and Trailer, unless they are nil, are to be filled in when the call ends.
	Header, Trailer *metadata.MD
	WaitForReady    bool
}

// NewCaller returns a caller that runs the interceptors among opts, and then via. The
// address, which may be empty, names the server in its [Settings].
func NewCaller(via Carrier, address string, opts ...DialOption) Caller {
	cfg := configureDial("", opts)
	cfg.settings.Target, cfg.settings.Addresses = address, nil
	if address != "" {
		cfg.settings.Addresses = []string{address}
	}
	return &carriedCaller{via, cfg}
}

type carriedCaller struct {
	via Carrier
	cfg *dialConfig
}

var errNoConnection = errorf(codes.Internal,
	"a call with rpc.BeforeSend, as from interop.ClientConn, needs an rpc.Conn or an rpc.Client; give gRPC's stubs the gRPC connection itself")

func (c *carriedCaller) Settings() Settings         { return c.cfg.settings }
func (c *carriedCaller) configuration() *dialConfig { return c.cfg }

func (c *carriedCaller) call(ctx context.Context, m *Method, req any, o CallOption) (reply decoded, err error) {
	if o.beforeSend != nil {
		return reply, errNoConnection
	}
	if o.codec != nil {
		reply.value, err = c.via.Call(ctx, o.carried(m), req)
		return reply, err
	}
	o.codec = FlatBuffers[serde.Table](m.Reply)
	reply.table, err = unbox[serde.Table](c.via.Call(ctx, o.carried(m), req))
	return reply, err
}

func (c *carriedCaller) openStream(ctx context.Context, m *Method, o CallOption) (ClientStream, error) {
	if o.beforeSend != nil {
		return nil, errNoConnection
	}
	return c.via.OpenStream(ctx, o.carried(m))
}

func (o *CallOption) carried(m *Method) CarriedCall {
	return CarriedCall{Method: m, Codec: intoCodec{o.codec, o.into, o.places}, Header: o.header, Trailer: o.trailer, WaitForReady: o.waitForReady}
}

// An intoCodec honours [Into] and [Place] for a carrier.
type intoCodec struct {
	Codec
	into   []byte
	places *places
}

func (c intoCodec) Decode(in *Input) (any, error) {
	in.into, in.places = c.into, c.places
	return c.Codec.Decode(in)
}
