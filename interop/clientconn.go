package interop

import (
	"context"
	"io"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// ClientConn lets gRPC's stubs call through c, an [*rpc.Conn] or an [*rpc.Client].
// A call passes gRPC's interceptors, then the stats handlers, then c's own. It honours
// gRPC's call options, but compresses nothing.
//
// Like a [*grpc.ClientConn], the result is an [io.Closer], whose Close closes c.
func ClientConn(c rpc.Caller, opts ...ClientOption) grpc.ClientConnInterface {
	var cfg clientConfig
	for _, opt := range opts {
		opt.applyClient(&cfg)
	}
	cc := &clientConn{caller: c, clientConfig: cfg}
	cc.open, cc.close = context.WithCancel(context.Background())
	if len(cfg.unary)+len(cfg.streams) > 0 {
		cc.standIn = standIn(core.Target(c))
	}
	cc.invoke, cc.stream = cc.call, cc.openStream
	for _, intercept := range slices.Backward(cfg.unary) {
		next := cc.invoke
		cc.invoke = func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, req, reply, conn, next, opts...)
		}
	}
	for _, intercept := range slices.Backward(cfg.streams) {
		next := cc.stream
		cc.stream = func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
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
	clientConfig
	caller  rpc.Caller
	standIn *grpc.ClientConn
	// invoke and stream are call and openStream inside gRPC's interceptors.
	invoke grpc.UnaryInvoker
	stream grpc.Streamer
	// open ends with Close, and so finishes the streams that nobody reads.
	open  context.Context
	close context.CancelFunc
}

func (cc *clientConn) Close() error {
	defer cc.close()
	if closer, ok := cc.caller.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Target is as on a *grpc.ClientConn.
func (cc *clientConn) Target() string { return core.Target(cc.caller) }

func (cc *clientConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return cc.invoke(ctx, method, req, reply, cc.standIn, slices.Concat(cc.defaults, opts)...)
}

func (cc *clientConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return cc.stream(ctx, desc, cc.standIn, method, slices.Concat(cc.defaults, opts)...)
}

func (cc *clientConn) call(ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	c := cc.newCall(rpc.Method{Name: method}, opts)
	ctx, err := c.begin(ctx)
	if err != nil {
		c.finish(nil, nil, err)
		return err
	}
	if c.watched() {
		c.options.Header, c.options.Trailer = &c.header, &c.trailer
	}
	got, err := core.InterceptCall(cc.caller, &c.method, func(ctx context.Context, req any) (any, error) {
		if err := c.exchange(ctx, req, reply); err != nil {
			return nil, err
		}
		return reply, nil
	})(ctx, req)
	if err == nil {
		err = sameMessage(got, reply)
	}
	c.finish(c.header, c.trailer, err)
	return err
}

// exchange is a unary call inside every interceptor.
func (c *clientCall) exchange(ctx context.Context, req, reply any) error {
	var lease *rpc.Lease
	release := func() {}
	if !keepsBody(c.codec, reply) {
		lease = new(rpc.Lease)
		release = lease.Release
	}
	err := core.Call(ctx, c.conn.caller, &c.method, c.request(req), &c.Call, c.options, lease)
	if c.sentSize != unmeasured && c.sentSize <= c.maxSend {
		c.events.sent(req, c.sentSize)
	}
	c.events.headerReceived(c.header)
	if err != nil {
		return err
	}
	return c.decodeReply(reply, release)
}

// sameMessage checks what one of package rpc's interceptors passed on, since gRPC's
// stubs look only into the message that they supplied.
func sameMessage(got, supplied any) error {
	if supplied != nil && !reflect.TypeOf(supplied).Comparable() {
		return nil // such as a map, which a codec can fill
	}
	if got != supplied {
		return status.Errorf(codes.Internal, "an interceptor replaced a received %T; for gRPC's stubs, change it in place", supplied)
	}
	return nil
}
