package interop

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// ClientConn lets gRPC's stubs call through c, an [*rpc.Conn] or an [*rpc.Client].
// A call passes gRPC's interceptors, then the stats handlers, then c's own.
//
// It honours gRPC's call options for headers, trailers, the peer, credentials,
// message sizes, WaitForReady and OnFinish. Those for codecs and compression have
// no effect: see [Codec].
func ClientConn(c rpc.Caller, opts ...ClientOption) grpc.ClientConnInterface {
	var cfg clientConfig
	for _, opt := range opts {
		opt.applyClient(&cfg)
	}
	cc := &clientConn{caller: c, defaults: cfg.defaults}
	if len(cfg.unary)+len(cfg.streams) > 0 {
		cc.standIn = standIn(core.Target(c))
	}
	for _, h := range cfg.stats {
		cfg.unary, cfg.streams = append(cfg.unary, h.unaryClient), append(cfg.streams, h.streamClient)
	}
	cc.invoke, cc.open = cc.call, cc.openStream
	for _, intercept := range slices.Backward(cfg.unary) {
		next := cc.invoke
		cc.invoke = func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, req, reply, conn, next, opts...)
		}
	}
	for _, intercept := range slices.Backward(cfg.streams) {
		next := cc.open
		cc.open = func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, conn, method, next, opts...)
		}
	}
	return cc
}

// standIn returns a connection for interceptors to ask for its target. It is closed
// before it has dialled anything.
func standIn(target string) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return new(grpc.ClientConn) // its target is empty
	}
	_ = conn.Close() // it fails only the second time
	return conn
}

type clientConn struct {
	caller   rpc.Caller
	defaults []grpc.CallOption
	standIn  *grpc.ClientConn
	// invoke and open are call and openStream inside gRPC's interceptors.
	invoke grpc.UnaryInvoker
	open   grpc.Streamer
}

func (cc *clientConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return cc.invoke(ctx, method, req, reply, cc.standIn, slices.Concat(cc.defaults, opts)...)
}

func (cc *clientConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return cc.open(ctx, desc, cc.standIn, method, slices.Concat(cc.defaults, opts)...)
}

func (cc *clientConn) call(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	c := newClientCall(rpc.Method{Name: method}, opts)
	got, err := core.InterceptCall(cc.caller, &c.method, func(ctx context.Context, req any) (any, error) {
		var lease *rpc.Lease
		if _, copies := reply.(proto.Message); copies {
			lease = new(rpc.Lease)
			defer lease.Release()
		}
		if err := core.Call(ctx, cc.caller, &c.method, foreign(req, c.maxSend), &c.Call, c.options, lease); err != nil {
			return nil, err
		}
		return reply, c.decodeReply(reply)
	})(ctx, req)
	if err == nil {
		err = sameMessage(got, reply)
	}
	c.finish(err)
	return err
}

// sameMessage checks what one of package rpc's interceptors passed on, since gRPC's
// stubs look only into the message that they supplied.
func sameMessage(got, supplied any) error {
	if got != supplied {
		return status.Errorf(codes.Internal, "an interceptor replaced a received %T; for gRPC's stubs, change it in place", supplied)
	}
	return nil
}
