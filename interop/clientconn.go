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
// gRPC's call options, but compresses nothing. The options belong to the result alone, so
// clients from verbatim-gen that share c do not have them.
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
		cc.standIn = standIn(c.Settings().Target)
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
func (cc *clientConn) Target() string { return cc.caller.Settings().Target }

func (cc *clientConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	opts = slices.Concat(cc.defaults, opts)
	if len(cc.unary) > 0 {
		return cc.interceptCall(ctx, method, req, reply, opts)
	}
	return cc.call(ctx, method, req, reply, opts)
}

func (cc *clientConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	opts = slices.Concat(cc.defaults, opts)
	if len(cc.streams) > 0 {
		return cc.interceptStream(ctx, desc, method, opts)
	}
	return cc.openStream(ctx, desc, method, opts)
}

func (cc *clientConn) call(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) error {
	c := cc.newCall(rpc.Method{Name: method}, opts)
	ctx, err := c.begin(ctx)
	if err != nil {
		c.finish(nil, nil, err)
		return err
	}
	c.target = reply
	options := c.options()
	got, err := rpc.Invoke(ctx, cc.caller, &c.method, c, req, options[:]...)
	if err == nil {
		err = sameMessage(got, reply)
	}
	c.reportRequest()
	c.finish(c.header, c.trailer, err)
	return err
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
