package interop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// A stream of bytes is one call, with a stream each way.
const (
	netService = "verbatim.Net"
	netMethod  = "Bytes"
	// netAccepted, in the call's header, says that a listener has the connection.
	netAccepted = "verbatim-accepted"
)

// framesOnly bounds a message before the window can.
var framesOnly = rpc.MaxMessageSize(maxFrame)

// Dial connects to a [Listen] at target, which is as for [rpc.Dial], and returns
// a stream of bytes. The context bounds only the set-up. Of the options of package rpc,
// those on the size and number of messages and calls have no effect.
//
// Each end holds up to 2 MiB for Read, and beyond that the peer's Write waits.
//
// Like a TCP connection it has deadlines and CloseWrite. But no kernel holds what was
// written, so call Close before the process exits. Close and CloseWrite return once the
// peer's process has all the data, however slowly it reads. They fail if some may be lost:
// the peer has closed without reading it, the connection has broken, or 30 s have passed
// without an answer. A peer answers only after its Accept has returned the connection.
func Dial(ctx context.Context, target string, opts ...rpc.DialOption) (net.Conn, error) {
	conn, err := rpc.Dial(ctx, target, append(slices.Clip(opts), framesOnly)...)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() } // the stream hears of it
	stop := context.AfterFunc(ctx, hangUp)
	stream, err := openBytes(context.WithoutCancel(ctx), conn)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		hangUp()
		return nil, fmt.Errorf("dial %s: %w", target, err)
	}
	c := newNetConn(stream, conn.Info(), true)
	context.AfterFunc(c.life, hangUp)
	go c.sendAll()
	go c.receiveAll()
	return c, nil
}

func openBytes(ctx context.Context, conn *rpc.Conn) (grpc.ClientStream, error) {
	desc := &grpc.StreamDesc{StreamName: netMethod, ClientStreams: true, ServerStreams: true}
	stream, err := ClientConn(conn).NewStream(ctx, desc, "/"+netService+"/"+netMethod)
	if err != nil {
		return nil, err
	}
	if header, _ := stream.Header(); len(header[netAccepted]) > 0 {
		return stream, nil
	}
	err = stream.RecvMsg(new(undecoded))
	if err == nil || status.Code(err) == codes.Unimplemented {
		err = errors.New("the server there does not serve streams of bytes; start it with interop.Listen, of the same release")
	}
	return nil, err
}

// Listen accepts connections from [Dial], over every transport, at a TCP address
// such as ":7000". They outlive the listener.
func Listen(address string, opts ...rpc.ServerOption) (net.Listener, error) {
	srv := rpc.NewServer(slices.Concat(opts, []rpc.ServerOption{rpc.MaxConcurrentCalls(1), framesOnly})...)
	if err := srv.Check(); err != nil {
		return nil, err
	}
	sockets, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	q := newQueue(context.Background(), sockets.Addr(), sockets.Close)
	Registrar(srv).RegisterService(&grpc.ServiceDesc{ServiceName: netService, Streams: []grpc.StreamDesc{{
		StreamName: netMethod, ClientStreams: true, ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return serveBytes(q, stream) },
	}}}, nil)
	go func() {
		q.end(srv.Serve(sockets))
		_ = srv.Shutdown(context.Background()) // it waits for the last connection
	}()
	return q, nil
}

func serveBytes(q *queue, stream grpc.ServerStream) error {
	ctx := stream.Context()
	if err := stream.SendHeader(metadata.Pairs(netAccepted, "1")); err != nil {
		return err
	}
	call, _ := rpc.InfoOf(ctx)
	c := newNetConn(stream, call.Conn, false)
	if !q.offer(ctx, c) {
		return status.Error(codes.Unavailable, "the listener was closed")
	}
	go c.receiveAll()
	c.sendAll()
	<-c.life.Done()
	return status.Error(codes.Aborted, c.cause().Error()) // after a good end, nobody hears it
}
